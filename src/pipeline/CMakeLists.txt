muster_module(pipeline USES base)
