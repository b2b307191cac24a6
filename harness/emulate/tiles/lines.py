"""Where a kernel's source stands, and what the compiler made of its lines.

A place here has its file's name without the folder.
"""

import re
from pathlib import Path

import triton
from triton.compiler import CompiledKernel
from triton.runtime.jit import JITFunction

import harness
from harness.findings import Place

_LIBRARIES = (*triton.__path__, *harness.__path__)
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s.*?"([^"]+)"(?!\s*")', re.MULTILINE)
_EVENT = re.compile(
    r"^\s*(?:\.loc\s+(\d+)\s+([1-9]\d*)|(?:@!?%\w+\s+)?"
    r"(?:(bar\.sync|barrier\.|s_barrier)|(?:atom\.|red\.|\w+_atomic_)))",
    re.MULTILINE,
)
_LOCATION = re.compile(r'loc\("([^"]+)":(\d+):')


def definition_of(function: JITFunction) -> Place:
    """Return the line of a function's `def`, which comes after its decorators."""
    lines = enumerate(function.raw_src, function.starting_line_number)
    number = next(number for number, line in lines if line.lstrip().startswith("def "))
    return Place(Path(function.fn.__code__.co_filename).name, number)


def is_library(file: str) -> bool:
    """Whether the file is Triton's or Kettle's, so that its lines would not help the author."""
    return any(map(Path(file).is_relative_to, _LIBRARIES))


def is_own(function: JITFunction) -> bool:
    return not is_library(function.fn.__code__.co_filename)


def barrier_lines(kernel: CompiledKernel) -> set[Place]:
    """Return the lines at which all warps meet. A barrier after a line's atomic does not count."""
    assembly = kernel.asm["amdgcn" if "amdgcn" in kernel.asm else "ptx"]
    files = {number: Path(name).name for number, name in _FILE.findall(assembly)}
    barriers: set[Place] = set()
    atomics: set[Place] = set()
    line = Place("", 0)
    for file, number, barrier in _EVENT.findall(assembly):
        if file:
            line = Place(files.get(file, ""), int(number))
        elif not barrier:
            atomics.add(line)
        elif line not in atomics:
            barriers.add(line)
    return barriers


def live_lines(kernel: CompiledKernel) -> set[Place]:
    """Return the lines that are left once the compiler has dropped what is never used."""
    found = _LOCATION.findall(kernel.asm["ttir"])
    return {Place(Path(file).name, int(number)) for file, number in found}
