"""Checkpoints: what an engine puts in one, and takes from it. src/store owns the files."""
