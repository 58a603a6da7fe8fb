muster_tests(engine)
