muster_module(place USES probe)
