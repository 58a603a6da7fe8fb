muster_tests(launch muster_probe)
