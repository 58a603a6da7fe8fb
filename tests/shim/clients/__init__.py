"""Training scripts as DeepSpeed's users write them. None knows of muster, so each runs on both.

Libraries are imported where they are used: the process that only names a function needs none.
"""
