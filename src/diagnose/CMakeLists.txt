muster_module(diagnose USES base)
