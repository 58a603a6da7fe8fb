muster_tests(plan)
target_sources(test_plan_sequencer PRIVATE cluster.c rank.c)
target_sources(test_plan_gatherer PRIVATE walker.c)
