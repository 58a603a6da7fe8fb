muster_module(place USES probe)
muster_embed(muster_place container_entry.sh)
