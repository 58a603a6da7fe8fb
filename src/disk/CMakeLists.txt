muster_module(disk USES kernel)
