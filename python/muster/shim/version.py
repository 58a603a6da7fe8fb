"""The release of DeepSpeed whose interface the shim has. src/shim writes it into the metadata."""

import importlib.metadata
import re

__version__ = importlib.metadata.version("deepspeed")
__version_major__, __version_minor__, __version_patch__ = map(
    int, re.findall(r"\d+", __version__)[:3]
)
