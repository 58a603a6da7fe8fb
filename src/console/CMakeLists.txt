muster_module(console USES base)
