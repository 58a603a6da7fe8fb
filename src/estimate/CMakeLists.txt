muster_module(estimate USES plan store disk probe)
