muster_module(wire USES base)
