"""The tensors and collectives behind the sequencer's instructions, at every ZeRO stage."""
