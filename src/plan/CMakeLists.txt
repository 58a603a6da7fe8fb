muster_module(plan USES config base)
