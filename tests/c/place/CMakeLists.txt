muster_tests(place)
