muster_module(store USES kernel)
