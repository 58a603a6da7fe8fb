muster_module(config USES base)
