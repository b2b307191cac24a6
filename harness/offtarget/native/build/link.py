"""Build a submission's units, and link their host code against our stand-in for the runtime."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.code.symbols import demangled, qualified_name
from harness.offtarget.native.build.errors import Rejected, placed
from harness.offtarget.native.build.flags import is_for_linker, normalised
from harness.offtarget.native.build.host import check_flags, toolchain
from harness.offtarget.native.build.lines import place_of
from harness.offtarget.native.build.passes import compile_units
from harness.offtarget.native.build.runtime_link import link_objects
from harness.offtarget.native.build.tools import side_by_side
from harness.offtarget.native.build.units import DeviceCode, Unit
from harness.offtarget.native.codes import BuildError, compile_error, not_compiled


@dataclass(frozen=True)
class Library:
    file: Path
    units: Sequence[Unit]
    device_codes: Sequence[DeviceCode]
    objects: Sequence[Path]


def compile_devices(units: Sequence[Unit]) -> list[DeviceCode]:
    """Compile the units' device code alone."""
    return compile_units(units, with_host=False)[0]


def build(units: Sequence[Unit]) -> Library:
    codes, objects = compile_units(units, with_host=True)
    uses_torch = any(unit.uses_torch for unit in units)
    return Library(
        side_by_side([lambda: link_objects(objects, uses_torch)])[0], units, codes, objects
    )


def check_link_flags(flags: Sequence[str]) -> None:
    """Raise if the board's linker does not know one of the flags that torch is to give it."""
    others = tuple(
        x for x in normalised(flags, is_nvcc=False) if x[:1] == "-" and not is_for_linker(x)
    )
    with _explaining():
        side_by_side([partial(check_flags, Unit("link", "", False, others))] if others else [])


def check_position_independence(units: Sequence[Unit]) -> None:
    """Raise if a library does not link for want of `-fPIC`, which our own objects always have."""
    flags = {flag.removeprefix("-Xcompiler=") for unit in units for flag in unit.flags}
    with _explaining():
        side_by_side([] if flags & {"-fPIC", "-fpic"} else [partial(toolchain().check_link, units)])


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except Rejected as rejection:
        raise rejection.explained() from None


def explain_missing(library: Library, error: Exception) -> BuildError | None:
    """Return the finding for a library that does not load because a function has no body."""
    if not (missing := re.search(r"undefined symbol: (\w+)", str(error))):
        return None
    name = qualified_name(missing[1]).partition("<")[0].rpartition(" ")[2]
    declaration = re.compile(rf"\b{re.escape(name.rpartition(':')[2])}\s*\(")
    declared = [
        (unit, (file, number))
        for unit in library.units
        for file, text in unit.files.items()
        for number, line in enumerate(text.split("\n"), 1)
        if declaration.search(line)
    ]
    # A plain C name may belong to a library that the board links.
    is_foreign = re.match(r"(at|c10|torch|std)::", name) or not declared
    if is_foreign or not (missing[1].startswith("_Z") or _is_prototype(*declared[0])):
        return not_compiled(f"The build needs {name}, which this machine's libraries lack.")
    message = f"{demangled(missing[1])} is declared, but never defined with those parameters."
    place = place_of(*declared[0])
    return placed(compile_error(f"{place}: {message}"), place)


def _is_prototype(unit: Unit, line: tuple[str, int]) -> bool:
    return 'extern "C"' in unit.files[line[0]].split("\n")[line[1] - 1]
