muster_module(shim USES place)
muster_embed(muster_shim stub.py)
muster_embed(muster_shim command.sh)
