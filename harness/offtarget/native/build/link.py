"""Build a submission's units, and link their host code against our stand-in for the runtime."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from harness.code.symbols import demangled, qualified_name
from harness.offtarget.native.build.errors import Rejected, placed
from harness.offtarget.native.build.host import compile_host, toolchain
from harness.offtarget.native.build.lines import place_of
from harness.offtarget.native.build.runtime_link import (  # noqa: F401
    ARGUMENT_WORDS,
    ENGINE,
    engine_library,
    link_objects,
)
from harness.offtarget.native.build.tools import side_by_side
from harness.offtarget.native.build.units import DeviceCode, Unit
from harness.offtarget.native.codes import BuildError, compile_error, not_compiled

_refused: dict[tuple[Unit, ...], Rejected] = {}


@dataclass(frozen=True)
class Library:
    file: Path
    units: Sequence[Unit]
    device_codes: Sequence[DeviceCode]


def compile_devices(units: Sequence[Unit]) -> list[DeviceCode]:
    """Compile the units' device code alone."""
    return _compile(units, with_host=False)[0]


def build(units: Sequence[Unit]) -> Library:
    codes, objects = _compile(units, with_host=True)
    uses_torch = any(unit.uses_torch for unit in units)
    return Library(side_by_side([lambda: link_objects(objects, uses_torch)])[0], units, codes)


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


def _compile(units: Sequence[Unit], with_host: bool) -> tuple[list[DeviceCode], list[Path]]:
    """A file that builds on its first call tries again in each case, so refusals are remembered."""
    if not (rejection := _refused.get(tuple(units))):
        try:
            return _quickly_or_exactly(units, with_host)
        except Rejected as error:
            rejection = _refused[tuple(units)] = error
    raise rejection.explained() from None


def _quickly_or_exactly(units: Sequence[Unit], with_host: bool) -> tuple[list[Any], list[Any]]:
    """Compile with the short cuts: an outline of torch for the device, and clang for the host.

    Where only one of the two passes fails, the board's own slow way decides.
    """
    device, for_gpu = toolchain().compile_device, [unit for unit in units if unit.is_for_gpu]
    jobs = [partial(_attempt, device, unit, unit.uses_torch) for unit in for_gpu]
    jobs += [partial(_attempt, compile_host, unit) for unit in units if with_host]
    done = side_by_side(jobs)
    codes, objects = done[: len(for_gpu)], done[len(for_gpu) :]
    for index, code in enumerate(codes):
        if isinstance(code, Rejected):
            is_sure = code.is_past_any_header() or any(map(code.is_borne_out_by, objects))
            if is_sure or not code.unit.uses_torch:
                raise code
            (codes[index],) = side_by_side([partial(device, code.unit, False)])
    for rejection in (one for one in objects if isinstance(one, Rejected)):
        if rejection.doubt:
            side_by_side([partial(toolchain().confirm, rejection.unit)])
        raise rejection
    return codes, objects


def _attempt(job: Callable[..., object], *arguments: object) -> Any:
    try:
        return job(*arguments)
    except Rejected as rejection:
        return rejection
