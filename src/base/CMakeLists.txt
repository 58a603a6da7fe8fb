muster_module(base)
