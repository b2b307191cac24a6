"""The board's nvcc, from NVIDIA's wheels.

They get a folder of their own, since torch pins another version of the CUDA runtime's wheel.
"""

import os
import subprocess
import sys
from pathlib import Path

RELEASE = "13.3"
_WHEELS = ("cuda-nvcc", "cuda-crt", "nvvm", "cuda-cccl", "cuda-runtime")


def folder() -> Path:
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    return data / "kettle" / f"cuda-{RELEASE}"


def nvcc() -> Path:
    return folder() / "nvidia/cu13/bin/nvcc"


def install() -> int:
    """Install the wheels with pip, and return its exit status."""
    return pip_install(folder(), *(f"nvidia-{name}=={RELEASE}.*" for name in _WHEELS))


def pip_install(target: Path, *arguments: str) -> int:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    return subprocess.call([*pip, "--upgrade", "--target", str(target), *arguments], stdout=2)
