"""What the two translators have in common: device code that is ready for the engine."""

import ctypes
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.offtarget.native.build import tools
from harness.offtarget.native.build.lines import Line
from harness.offtarget.native.build.link import ENGINE, engine_library
from harness.offtarget.native.build.names import demangled, qualified_name
from harness.offtarget.native.build.units import DeviceCode

# Shared arrays get addresses at which a process has no memory, so one pointer serves all spaces.
# The gaps keep an overrun from reaching the next array. As in engine/regions.h.
_SHARED_START, _SHARED_END, _SHARED_GAP = 128 << 10, 4 << 20, 32 << 10


class Unmodelled(Exception):
    """Its text names what the engine lacks."""


@dataclass(frozen=True)
class Site:
    """An instruction that the engine may name in a fault."""

    line: Line | None
    instruction: str


@dataclass(frozen=True)
class Parameter:
    bytes: int
    format: str | None
    """Its letter for `struct.unpack`. None for a struct."""


@dataclass(frozen=True)
class Variable:
    """A `__device__`, `__constant__` or `__shared__` one."""

    symbol: str
    address: int
    bytes: int | None
    """None for dynamic shared memory."""
    is_constant: bool = False

    @property
    def name(self) -> str:
        return demangled(self.symbol).rpartition("::")[2]


@dataclass(frozen=True)
class Runnable:
    entry: int
    sites: Sequence[Site]
    shared: Sequence[Variable]
    variables: Sequence[Variable]


class Program(ABC):
    """One unit's device code, with its own copy of the unit's variables."""

    def __init__(self, code: DeviceCode) -> None:
        self.code = code

    @abstractmethod
    def parameters(self, kernel: str) -> list[Parameter]: ...

    @abstractmethod
    def runnable(self, kernel: str) -> Runnable:
        """Translate a kernel and load it, the first time that it is asked for."""

    @abstractmethod
    def variable(self, symbol: str) -> Variable:
        """Return the variable that the host code knows by this symbol."""


def same_symbol(wanted: str, symbols: Sequence[str]) -> str | None:
    """Find the host's symbol among the device's. Two compilers may spell one name differently."""
    if wanted in symbols:
        return wanted
    for name in (demangled, qualified_name):
        if len(alike := [symbol for symbol in symbols if name(symbol) == name(wanted)]) == 1:
            return alike[0]
    return None


def lay_out_shared(sizes: Mapping[str, int | None]) -> dict[str, Variable]:
    """Give shared arrays their addresses. All the dynamic ones are the same memory."""
    address, arrays = _SHARED_START, {}
    for symbol in sorted(sizes, key=lambda symbol: sizes[symbol] is None):
        arrays[symbol] = Variable(symbol, address, size := sizes[symbol])
        address += 0 if size is None else -(-size // 1024) * 1024 + _SHARED_GAP
    if address > _SHARED_END - (256 << 10):
        raise Unmodelled(f"a kernel with {len(sizes)} shared arrays")
    return arrays


def compile_and_load(text: str, flags: Sequence[str]) -> ctypes.CDLL:
    def build() -> Path:
        command = [
            tools.clang(),
            "-w",
            "-fPIC",
            "-shared",
            "-Wl,-Bsymbolic,-z,defs",
            engine_library(),
        ]
        command += [f"-I{ENGINE}", *flags, "-", "-o", "kernel.so"]
        return tools.cached(
            (command, text), lambda at: tools.run_tool(*command, folder=at, text=text)
        )

    with tempfile.TemporaryDirectory() as folder:
        return ctypes.CDLL(own_copy(tools.side_by_side([build])[0] / "kernel.so", Path(folder)))


def own_copy(library: Path, folder: Path) -> str:
    """Copy a library, so that loading it starts with new variables, as a new process would."""
    return str(shutil.copy(library, folder))


def address_in(library: ctypes.CDLL, symbol: str) -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(library, symbol))
