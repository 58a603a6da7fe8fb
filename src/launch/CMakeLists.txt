muster_module(launch USES node)
