"""Compile units by the short cuts where those succeed, and else the board's own slow way.

The short cuts are stubs of torch's headers for the device, and clang for the host.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from harness.offtarget.native.build import host
from harness.offtarget.native.build.duration import report_if_slow
from harness.offtarget.native.build.errors import Rejected
from harness.offtarget.native.build.lines import text_of
from harness.offtarget.native.build.tools import flags_for_torch, side_by_side
from harness.offtarget.native.build.units import DeviceCode, Unit

T = TypeVar("T")
_UNDEFINED = re.compile(r"""identifier ["'](\w+)["']""")
_SYNTAX_ERROR = re.compile(r'expected (a "[^\w"]+"|an expression|a declaration|a statement)')
_refused: dict[tuple[Unit, ...], Rejected] = {}


def compile_units(units: Sequence[Unit], with_host: bool) -> tuple[list[DeviceCode], list[Path]]:
    """Return the units' device code and their objects, or raise a `BuildError`."""
    # A file that builds on its first call tries again in each case.
    if not (rejection := _refused.get(tuple(units))):
        try:
            codes, objects = _compile(units, with_host)
            report_if_slow(codes)
            return codes, objects
        except Rejected as error:
            rejection = _refused[tuple(units)] = error
            if error.is_in_a_library():
                error.library_is_sound = _run(_libraries_compile, error.unit)
    raise rejection.explained() from None


def _compile(units: Sequence[Unit], with_host: bool) -> tuple[list[DeviceCode], list[Path]]:
    for_gpu, for_host = [x for x in units if x.is_for_gpu], units if with_host else []
    quick = {
        unit: _run(host.takes_short_cuts, unit) for unit in units if unit.is_for_gpu or with_host
    }
    stubs = {unit: unit.uses_torch and quick[unit] for unit in for_gpu}
    jobs: list[Callable] = [
        partial(_attempt, host.toolchain().compile_device, unit, stubs[unit]) for unit in for_gpu
    ]
    jobs += [partial(_quick_object, unit, quick[unit]) for unit in for_host]
    done = side_by_side(jobs)
    codes, objects = done[: len(for_gpu)], dict(zip(for_host, done[len(for_gpu) :], strict=True))
    for index, code in enumerate(codes):
        if isinstance(code, Rejected):
            if not stubs[code.unit] or _run(_stands, code, objects.get(code.unit)):
                raise code
            codes[index] = _run(host.toolchain().compile_device, code.unit, False)
            stubs[code.unit] = False
    left = [unit for unit, made in objects.items() if not isinstance(made, Path)]
    for unit in dict.fromkeys([*left, *(x for x in for_gpu if not stubs[x])]):
        _run(_require_own_standard, unit)
    exact = side_by_side([partial(host.compile_exactly, unit) for unit in left])
    return codes, list((objects | dict(zip(left, exact, strict=True))).values())


def _run(job: Callable[..., T], *arguments: object) -> T:
    return side_by_side([partial(job, *arguments)])[0]


def _attempt(job: Callable[..., T], *arguments: object) -> T | Rejected:
    try:
        return job(*arguments)
    except Rejected as rejection:
        return rejection


def _quick_object(unit: Unit, is_allowed: bool) -> Path | Rejected | None:
    if not unit.is_for_gpu:
        host.check_flags(unit)
    return _attempt(host.compile_quickly, unit) if is_allowed else None


def _require_own_standard(unit: Unit) -> None:
    """Refuse a unit that may compile only because its standard was raised for torch's headers."""
    if flags_for_torch(unit) == list(unit.flags):
        return
    read = _attempt(host.compile_quickly, unit, True)
    if isinstance(read, Rejected) and "c++20" in read.log.lower():
        read.doubt = "This torch needs C++20, and the board's compiler may refuse that in C++17."
        raise read


def _stands(rejection: Rejected, of_host: Path | Rejected | None) -> bool:
    """Whether an error with the stubs of torch's headers would be one with the real ones too."""
    if rejection.is_past_any_header() or rejection.is_borne_out_by(of_host):
        return True
    if not (of_host and rejection.is_in_own_file()):
        return False
    if _is_a_typo(rejection):
        return True
    return rejection.is_borne_out_by(_attempt(host.compile_quickly, rejection.unit, True))


def _is_a_typo(rejection: Rejected) -> bool:
    """Whether it is a name that torch's headers never mention, or an error of syntax."""
    unit, line = rejection.unit, rejection.own_line()
    if not line or rejection.unit.includes_more_of_torch:
        return False
    words = host.words_of_torch(unit)
    if undefined := _UNDEFINED.search(rejection.reason):
        return undefined[1] not in words
    near = text_of(unit, (line[0], line[1] - 1)) + " " + text_of(unit, line)
    has_macro = any(f"#{word}" in words for word in re.findall(r"\w+", near))
    return bool(_SYNTAX_ERROR.fullmatch(rejection.reason)) and not has_macro


def _libraries_compile(unit: Unit) -> bool:
    """Whether the libraries that a unit includes compile without its code and its own flags."""
    text = "".join(f"#include <{name}>\n" for name in unit.library_includes)
    flags = [x for x in unit.flags if x.startswith(("-I", "-D__HIP", "-DUSE_ROCM"))]
    bare = replace(unit, text=text, flags=(*flags, "-std=c++20"), headers=())
    if unit.is_for_gpu:
        return not isinstance(_attempt(host.toolchain().compile_device, bare, False), Rejected)
    return not isinstance(_attempt(host.compile_exactly, bare), Rejected)
