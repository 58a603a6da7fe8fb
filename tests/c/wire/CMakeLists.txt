muster_tests(wire)
