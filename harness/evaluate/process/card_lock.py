"""Keep all of Kettle's other work off a card while one process times on it."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

_LOCKS = Path("/tmp")
"""Not TMPDIR, since all users and all of their commands must meet in one place."""


def card_of(env: Mapping[str, str]) -> str:
    """Name the card that a worker with these variables would use, without starting it."""
    listed = env.get("HIP_VISIBLE_DEVICES") or env.get("CUDA_VISIBLE_DEVICES") or "0"
    first = listed.split(",")[0].strip()
    # Under Slurm, each job calls its own card 0.
    names = dict(enumerate(_nvidia_cards()))
    return names.get(int(first), first) if first.isdecimal() else first


@contextmanager
def holding(card: str, alone: bool) -> Iterator[None]:
    """Wait for the card. Work that is not timed may share it. Do not nest these blocks."""
    name = "kettle-card-" + re.sub(r"\W", "-", card)
    with ExitStack() as held:
        # Waiting in a queue first keeps a stream of sharers from starving a timing.
        with _locked(_LOCKS / f"{name}-queue", alone=True):
            held.enter_context(_locked(_LOCKS / name, alone))
        yield


@contextmanager
def _locked(folder: Path, alone: bool) -> Iterator[None]:
    """Lock a folder, which unlike a file any user can open."""
    import fcntl  # A client on Windows imports this module, but takes no lock.

    with suppress(FileExistsError):
        folder.mkdir()
        folder.chmod(0o755)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


@cache
def _nvidia_cards() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    return re.findall(r"UUID: (GPU-[\w-]+)", listing)
