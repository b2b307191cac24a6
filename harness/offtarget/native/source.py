"""One HIP file with its compiler flags."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from harness import overtime, trace
from harness.files import cache_dir, content_hash
from harness.gpus import GPUS

INCLUDE = Path(__file__).with_name("include")
_KERNEL = re.compile(r"__global__\b[^;{]*?\bvoid\s+(?:__\w+__\s*\(.*?\)\s*)*(\w+)\s*\(", re.DOTALL)


@dataclass(frozen=True)
class Source:
    text: str
    flags: tuple[str, ...]

    def folder(self, *tools: str) -> Path:
        """Where its build is cached. The key covers the tools and our own headers."""
        headers = [path.read_text() for path in sorted(INCLUDE.rglob("*.*"))]
        key = repr((self.text, self.flags, tools, headers))
        return cache_dir() / "hip" / content_hash(key.encode())[:24]


class OwnCommand(list[Any]):
    """Our own compiler calls look like the submission's, and must not be answered."""


@overtime.compiling()
def run_tool(
    *command: Any, folder: str | None = None, text: str | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        OwnCommand(command), cwd=folder, input=text, capture_output=True, encoding="utf-8"
    )


def kernel_names(text: str) -> list[str]:
    return list(dict.fromkeys(_KERNEL.findall(text)))


def is_on_target() -> bool:
    """Whether the local GPU is of the target's vendor, so that its own toolkit can run."""
    local_vendor = "amd" if torch.version.hip else "nvidia"
    return trace.mode.device == "cuda" and GPUS[trace.mode.gpu].vendor == local_vendor
