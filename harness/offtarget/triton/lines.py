"""What the compiler made of a kernel's source lines."""

import re
from pathlib import Path

from triton.compiler import CompiledKernel

Line = tuple[str, int]
"""A file's name, without its folder, and a line of it."""

_FILE = re.compile(r'^\s*\.file\s+(\d+)\s.*?"([^"]+)"(?!\s*")', re.MULTILINE)
_EVENT = re.compile(
    r"^\s*(?:\.loc\s+(\d+)\s+([1-9]\d*)|(?:@!?%\w+\s+)?"
    r"(?:(bar\.sync|barrier\.|s_barrier)|(?:atom\.|red\.|\w+_atomic_)))",
    re.MULTILINE,
)
_LOCATION = re.compile(r'loc\("([^"]+)":(\d+):')


def barrier_lines(assembly: str) -> set[Line]:
    """Return the lines at which all warps meet. A barrier after a line's atomic does not count."""
    files = {number: Path(name).name for number, name in _FILE.findall(assembly)}
    barriers: set[Line] = set()
    atomics: set[Line] = set()
    line = ("", 0)
    for file, number, barrier in _EVENT.findall(assembly):
        if file:
            line = files.get(file, ""), int(number)
        elif not barrier:
            atomics.add(line)
        elif line not in atomics:
            barriers.add(line)
    return barriers


def live_lines(kernel: CompiledKernel) -> set[Line]:
    """Return the lines that are left once the compiler has dropped what is never used."""
    found = _LOCATION.findall(kernel.asm["ttir"])
    return {(Path(file).name, int(number)) for file, number in found}
