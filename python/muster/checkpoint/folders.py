"""The folder that a caller means."""

import os
import re

from muster.native.library import Error

# One slash, since pathlib joins the two.
_URL = re.compile(r"[a-z][a-z0-9+]+:/", re.IGNORECASE)


def resolve_folder(folder: object) -> str:
    """Refuses what a save would put in the wrong place, and a load would take for a first run."""
    if not isinstance(folder, str | os.PathLike) or folder == "":
        raise Error(f"the folder is {folder!r}; give a path")
    path = os.fsdecode(folder)
    if _URL.match(path):
        raise Error(f"the folder {path!r} is a URL; give a path on a mounted file system")
    return os.path.expanduser(path)
