"""The one folder in which Kettle keeps work between runs. Any part of it is safe to delete.

Each section holds entries, which are files or folders. An entry is checked before it is used,
and one that is damaged counts as missing. All sections share one bound on their size.
"""

import atexit
import json
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Literal, get_args

from filelock import FileLock

from harness.files import content_hash, write_atomically

Section = Literal["native", "launches", "triton", "home"]
MOST_BYTES = 2 << 30
IN_USE_S = 120
"""An entry that was used this recently is never removed: a compiler may be reading it."""
_BLOCK_BYTES = 64 << 10
"""The least that an entry counts for, which bounds their number."""
_SWEEPS = 16
"""How often the cache is swept while its size is written anew."""
_SECTIONS = get_args(Section)
_MANIFEST = ".manifest"
_DIGEST_BYTES = 64


def root() -> Path:
    """Return the cache's folder. It is a temporary one if the user's cannot be written."""
    return _usable(os.environ.get("KETTLE_CACHE_DIR") or f"{_users_caches()}/kettle")


def section(name: Section) -> Path:
    return root() / name


def environment() -> dict[str, str]:
    """Return the variables that give a worker this cache, and a home that it can write to."""
    variables = {"KETTLE_CACHE_DIR": str(root())}
    given = os.environ.get("TRITON_CACHE_DIR")
    variables["TRITON_CACHE_DIR"] = given if given and _can_write(given) else str(section("triton"))
    if not (os.access(home := _home(), os.W_OK) and _can_write(_users_caches())):
        _can_write(spare := section("home"))
        variables |= {"HOME": str(spare), "XDG_CACHE_HOME": str(spare / ".cache")}
        # What is installed under the real home must still be found.
        installed = {"XDG_DATA_HOME": f"{home}/.local/share", "PYTHONUSERBASE": f"{home}/.local"}
        variables |= {name: os.environ.get(name) or path for name, path in installed.items()}
    return variables


def read(entry: Path) -> bytes | None:
    """Return what `write` has put in a file, or None if that is missing or damaged."""
    try:
        stored = entry.read_bytes()
    except OSError:
        return None
    digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    if digest != _digest(entry, content):
        return None
    note_use(entry)
    return content


def write(entry: Path, content: bytes) -> None:
    """Keep some bytes, if the disk takes them."""
    with suppress(OSError):
        write_atomically(entry, _digest(entry, content) + content)
        note_growth(len(content))


def folder(place: Path, key: object, fill: Callable[[Path], object]) -> Path:
    """Return the folder in a section that `fill` has filled for a key, now or in an earlier run."""
    entry = _entry(place, key)
    if not _is_whole(entry):
        with _lock(entry):
            if not _is_whole(entry):
                with _draft(place) as draft:
                    fill(draft)
                    _publish(draft, entry)
    return entry


def folder_from_files(place: Path, key: object, fill: Callable[[Path], Iterable[Path]]) -> Path:
    """As `folder`, where `fill` returns the files that it read. If one changes, it runs again."""
    listing = _entry(place, ("files read", key))
    with _lock(listing):
        if listed := read(listing):
            entry = _entry(place, (key, _stamps(json.loads(listed))))
            if _is_whole(entry):
                return entry
        with _draft(place) as draft:
            files = sorted({str(file) for file in fill(draft) if not file.is_relative_to(draft)})
            _publish(draft, entry := _entry(place, (key, _stamps(files))))
        write(listing, json.dumps(files).encode())
    return entry


def checksum(file: Path) -> str:
    """Return a file's size and CRC, which is quick enough for a precompiled header."""
    crc = 0
    with file.open("rb") as opened:
        while piece := opened.read(1 << 20):
            crc = zlib.crc32(piece, crc)
        return f"{opened.tell()} {crc}"


def note_use(entry: Path) -> None:
    with suppress(OSError):
        os.utime(entry)


def note_growth(size: int) -> None:
    """Count bytes that were added, and sweep when all runs together have added enough."""
    with suppress(OSError), (root() / "growth").open("ab", buffering=0) as tally:
        tally.write(bytes(1 + size // _BLOCK_BYTES))
        if tally.tell() * _BLOCK_BYTES > MOST_BYTES // _SWEEPS:
            tally.truncate(0)
            _sweep()


def _sweep() -> None:
    """Remove the entries that were used longest ago, and leave room up to the next sweep."""
    entries = []
    for entry in (one for name in _SECTIONS for one in section(name).glob("*")):
        with suppress(OSError):  # another run may be sweeping too
            entries.append((entry.lstat().st_mtime, max(_size(entry), _BLOCK_BYTES), entry))
    room = MOST_BYTES - MOST_BYTES // _SWEEPS
    for used, size, entry in sorted(entries, reverse=True):
        room -= size
        if room < 0 and used < time.time() - IN_USE_S:
            _remove(entry)


def _home() -> str:
    return os.path.expanduser("~")  # noqa: PTH111, as `Path.home` raises for a user with none


def _users_caches() -> str:
    return os.environ.get("XDG_CACHE_HOME") or f"{_home()}/.cache"


@cache
def _usable(wanted: str) -> Path:
    path = Path(wanted).absolute()
    if not wanted.startswith("~") and all(_can_write(path / name) for name in _SECTIONS):
        return path
    # Entries are loaded as code, so no other user may have made the folder or write to it.
    with suppress(OSError, AttributeError):  # Windows has no user ids
        spare = Path(tempfile.gettempdir(), f"kettle-cache-{os.getuid()}")
        spare.mkdir(mode=0o700, exist_ok=True)
        if spare.lstat().st_uid == os.getuid() and not spare.lstat().st_mode & 0o022:
            return spare
    own = tempfile.mkdtemp(prefix="kettle-cache-")
    atexit.register(shutil.rmtree, own, ignore_errors=True)
    return Path(own)


def _can_write(path: Path | str) -> bool:
    with suppress(OSError):
        Path(path).mkdir(parents=True, exist_ok=True)
        return os.access(path, os.W_OK)
    return False


def _entry(place: Path, key: object) -> Path:
    return place / content_hash(repr(key).encode())[:24]


def _digest(entry: Path, content: bytes) -> bytes:
    return content_hash(f"{entry.name} {content_hash(content)}".encode()).encode()


def _stamps(files: list[str]) -> list[tuple[str, int, int]]:
    stamps = []
    for file in files:
        with suppress(OSError):
            status = Path(file).stat()
            stamps.append((file, status.st_size, status.st_mtime_ns))
    return stamps


def _is_whole(entry: Path) -> bool:
    with suppress(OSError):
        if manifest := read(entry / _MANIFEST):
            note_use(entry)
            return all(checksum(entry / name) == x for name, x in json.loads(manifest).items())
    return False


@contextmanager
def _lock(entry: Path) -> Iterator[None]:
    """Make runs wait for each other's work on an entry. Without it they would only repeat it."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file := entry.with_suffix(".lock")):
        try:
            yield
        finally:
            file.unlink(missing_ok=True)


@contextmanager
def _draft(place: Path) -> Iterator[Path]:
    # The date keeps a sweep off a long build. One that was killed is swept later.
    draft = Path(tempfile.mkdtemp(dir=place)).resolve()
    try:
        (draft / "draft").mkdir()
        os.utime(draft, (time.time() + 3600,) * 2)
        yield draft / "draft"
    finally:
        _remove(draft)


def _publish(draft: Path, entry: Path) -> None:
    files = [file for file in draft.rglob("*") if file.is_file()]
    manifest = json.dumps({str(x.relative_to(draft)): checksum(x) for x in files}).encode()
    (draft / _MANIFEST).write_bytes(_digest(draft / _MANIFEST, manifest) + manifest)
    if not _is_whole(entry):
        _remove(entry)
        size = _size(draft)
        draft.rename(entry)
        note_growth(size)


def _size(entry: Path) -> int:
    return sum(path.lstat().st_size for path in (entry, *entry.rglob("*")))


def _remove(entry: Path) -> None:
    with suppress(OSError):
        entry.unlink()
    shutil.rmtree(entry, ignore_errors=True)
