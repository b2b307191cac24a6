"""One HIP file with its compiler flags."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import overtime
from harness.files import cache_dir, content_hash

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
