muster_tests(launch)
