"""Content hashes and writes that never leave half a file."""

import hashlib
import uuid
from contextlib import suppress
from pathlib import Path


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        error.filename = str(path)  # The draft's name would tell the user nothing.
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def write_new_file(path: Path, content: bytes) -> None:
    """Write a whole file or leave none. Raise `FileExistsError` if the name is taken."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(exist_ok=False)
    try:
        write_atomically(path, content)
    except BaseException:
        path.unlink()
        raise
