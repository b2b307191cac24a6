"""The most that a board takes. A larger file is refused before anything parses or runs it."""

from __future__ import annotations

import base64
import json
import zlib
from typing import TYPE_CHECKING

from harness.findings import Code, Finding, Severity

if TYPE_CHECKING:
    from harness.targets import Target

FILE_SIZE = Code(
    "file-size",
    Severity.ERROR,
    "The file is empty or larger than 1,000,000 bytes, or too large for a GPU that GitHub runs.",
    "Cut the file. On those GPUs, that leaves about 200 kB of code or 50 kB of base64.",
)

MAX_BYTES = 1_000_000
_RUN_BY_GITHUB = ("MI250", "MI300", "MI300x8", "MI355X", "NVIDIA", "B200_Nebius")
_WORKFLOW_INPUT = 65_535


def too_large(target: Target) -> Finding | None:
    """The finding that the target's board cannot take a file of its size, if it cannot."""
    if target.local_only:
        return None
    name = target.path.name
    if finding := past_the_servers_limit(name, target.source):
        return finding
    if target.gpu not in _RUN_BY_GITHUB:
        return None
    size = packed_size(target.source.decode(errors="replace"))
    room = _WORKFLOW_INPUT - target.problem.packed_files
    if size <= room:
        return None
    return FILE_SIZE(
        f"{name} is {size:,} characters when compressed, and about {room:,} fit. The {target.gpu} "
        f"is run by GitHub, whose jobs take {_WORKFLOW_INPUT:,} characters with the board's own "
        "files. The server would accept the file and then lose the job."
    )


def past_the_servers_limit(name: str, source: bytes) -> Finding | None:
    if len(source) <= MAX_BYTES:
        return None
    return FILE_SIZE(f"{name} has {len(source):,} bytes. Cut it to {MAX_BYTES:,} or fewer.")


def packed_size(content: object) -> int:
    """The characters that `content` takes in a GitHub job's input, packed as the server does."""
    return len(base64.b64encode(zlib.compress(json.dumps(content).encode())))
