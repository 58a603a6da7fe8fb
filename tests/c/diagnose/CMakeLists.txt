muster_tests(diagnose)
