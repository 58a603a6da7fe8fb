muster_tests(shim)
