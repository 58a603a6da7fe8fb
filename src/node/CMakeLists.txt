muster_module(node USES diagnose inside place wire console)
