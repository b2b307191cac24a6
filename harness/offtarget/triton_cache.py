"""Triton's cache of compiled kernels, checked and bounded as Kettle's own is."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import triton
from triton.runtime.cache import FileCacheManager

from harness import cache


class CheckedCache(FileCacheManager):
    """Keeps a checksum beside each file. Triton makes a file again if it is told of none."""

    def __new__(cls, key: str, override: bool = False, dump: bool = False) -> Any:
        # The files that a user dumps or overrides are no cache.
        return FileCacheManager(key, override, dump) if override or dump else super().__new__(cls)

    def has_file(self, filename: str) -> bool:
        file = Path(self.cache_dir, filename)
        cache.note_use(file.parent)
        with suppress(OSError):
            return _checksum_file(file).read_text("latin-1") == cache.checksum(file)
        return False

    def get_group(self, filename: str) -> dict[str, str] | None:
        """Return a kernel's files only if all are whole. Triton would leave out a missing one."""
        group = super().get_group(filename)
        names = (file.stem for file in Path(self.cache_dir).glob("*.checksum"))
        return group if group and all(map(self.has_file, {*group, *names})) else None

    def put(self, data: Any, filename: str, binary: bool = True) -> str:
        file = Path(super().put(data, filename, binary))
        super().put(cache.checksum(file), _checksum_file(file).name)
        cache.note_growth(file.stat().st_size)
        return str(file)


def install() -> None:
    triton.knobs.cache.manager_class = CheckedCache


def _checksum_file(file: Path) -> Path:
    return file.with_name(f"{file.name}.checksum")
