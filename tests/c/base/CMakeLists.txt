muster_tests(base)
