"""Kettle's own code, as a host receives it."""

import io
import os
import shlex
import zipfile
from functools import cache
from pathlib import Path

from harness.evaluate.hosts import boot
from harness.evaluate.hosts.spec import HostSpec
from harness.files import content_hash

PACKAGE = Path(__file__).parents[2]
_LEFT_OUT = {"__pycache__", "bundled"}


@cache
def _files() -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for folder, folders, names in os.walk(PACKAGE):
        folders[:] = sorted(set(folders) - _LEFT_OUT)
        prefix = Path(folder).relative_to(PACKAGE.parent).as_posix()
        files |= {f"{prefix}/{name}": Path(folder, name).read_bytes() for name in sorted(names)}
    return files


@cache
def digest() -> str:
    return content_hash(b"\0".join(name.encode() + text for name, text in _files().items()))[:16]


@cache
def archive() -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in _files().items():
            zipped.writestr(name, content)
    return packed.getvalue()


def first_line(spec: HostSpec) -> bytes:
    """Return the shell command that starts `boot`.

    It goes to the standard input of a plain `sh`. So no argument has to survive the quoting of
    ssh, srun or docker, which each treat theirs differently.
    """
    source = Path(boot.__file__).read_text("utf-8")
    program = f"exec({source!a}); main({digest()!r}, {len(archive())}, {spec.silence_s})"
    home, path = ('"$HOME"/', spec.python[2:]) if spec.python[:2] == "~/" else ("", spec.python)
    return f"exec {home}{shlex.quote(path)} -u -c {shlex.quote(program)}\n".encode()
