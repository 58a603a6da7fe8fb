muster_module(node USES diagnose inside place shim wire console)
