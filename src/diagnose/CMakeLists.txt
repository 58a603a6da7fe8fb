muster_module(diagnose USES probe)
