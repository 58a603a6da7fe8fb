muster_tests(probe)
