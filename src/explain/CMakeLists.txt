muster_module(explain USES diagnose)
