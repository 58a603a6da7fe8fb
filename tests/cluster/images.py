"""An image that has nothing of the host's: glibc 2.28, BusyBox, and Python 3.10 with torch 2.3.

`make test-cluster` installs these parts. The Python is bound in, to spare copying a gigabyte.
"""

import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from cluster import refuse

TOP = Path(__file__).resolve().parents[2]
MACHINE = os.uname().machine
SYSROOT = Path(os.environ.get("SYSROOT", TOP / f"build/sysroot/{MACHINE}-conda-linux-gnu/sysroot"))
OLD_TORCH = Path(os.environ.get("OLD_TORCH", TOP / "build/torch-2.3"))
# The installed package was built against the host's C library, which the image's is older than.
MUSTER = TOP / "dist/muster/bin/muster"

# The three ways in which images prepare their environment. Only the last puts Python on PATH.
START_UP = {
    ".singularity.d/env/90-environment.sh": """
export FROM_ENVIRONMENT=yes PYTHONPATH=/opt/extra WITH_CONDA='. /opt/activate'
""",
    ".singularity.d/runscript": '#!/bin/sh\nexport FROM_RUNSCRIPT=yes\nexec "$@"\n',
    "opt/activate": "export PATH=/opt/python/bin:$PATH\n",
}


@dataclass(frozen=True)
class Image:
    file: Path
    folder: Path

    def flags(self, *arguments, path=None):
        """For `muster run`. A root that lacks some capabilities needs --userns."""
        words = ["--userns", "--bind", f"{OLD_TORCH}:/opt/python", *map(str, arguments)]
        return ["--container", str(path or self.file), "--container-args", shlex.join(words)]


def skip_unless(is_there, what):
    if not is_there:
        refuse(f"needs {what}; `make test-cluster` installs it, as root")


def fill(root):
    for name in ("bin", "dev", "etc", "opt/python", "proc", "root", "sys", "tmp", "var/tmp"):
        (root / name).mkdir(parents=True)
    for name in ("passwd", "group", "hosts", "resolv.conf"):
        (root / "etc" / name).touch()
    (root / "etc/nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    shutil.copytree(SYSROOT / "lib64", root / "lib64", symlinks=True, dirs_exist_ok=True)
    (root / "lib").symlink_to("lib64")
    shutil.copy(shutil.which("busybox"), root / "bin/busybox")
    for name in ("sh", "sleep", "uname"):
        (root / "bin" / name).symlink_to("busybox")
    for name, text in START_UP.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        (root / name).chmod(0o755)


def build(folder):
    skip_unless(os.geteuid() == 0 and shutil.which("apptainer"), "Apptainer")
    skip_unless(shutil.which("busybox"), "a static BusyBox")
    skip_unless(SYSROOT.is_dir() and MUSTER.exists(), "the folder of `make dist`")
    skip_unless((OLD_TORCH / "conda-meta").is_dir(), "conda-forge's torch 2.3")
    image = Image(folder / "old image.sif", folder / "root")
    fill(image.folder)
    subprocess.run(["apptainer", "--quiet", "build", image.file, image.folder], check=True)
    return image
