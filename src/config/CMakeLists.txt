muster_module(config USES pipeline base)
