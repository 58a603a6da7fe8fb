muster_module(probe USES base)
