muster_module(engine USES plan kernel config base)
