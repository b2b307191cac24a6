"""The server's rules for an upload, applied to a target."""

from harness.findings import Finding
from harness.preflight.size import FILE_SIZE, past_the_servers_limit
from harness.preflight.upload import check_file
from harness.runners import image_of, packed_size
from harness.targets import Target

_RUN_BY_GITHUB = ("MI250", "MI300", "MI300x8", "MI355X", "NVIDIA", "B200_Nebius")
_WORKFLOW_INPUT = 65_535


def check_upload(target: Target) -> list[Finding]:
    name, python = target.path.name, image_of(target.gpu).python
    return list(map(target.relocated, check_file(name, target.source, target.problem.name, python)))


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
