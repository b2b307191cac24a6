"""Compile source as hiprtc does: for the device alone, and with no standard header before it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from harness import trace
from harness.offtarget.callers import running_place
from harness.offtarget.native.build import link
from harness.offtarget.native.build.errors import placed
from harness.offtarget.native.build.tools import own_headers
from harness.offtarget.native.build.units import DeviceCode, Unit
from harness.offtarget.native.codes import BuildError, not_compiled

_NAMING = re.compile(r"^@kettle_name_(\d+) = .*@([\w.$]+).*\n", re.M)


@dataclass
class Source:
    text: str
    headers: Mapping[str, str]
    expressions: list[str] = field(default_factory=list)
    """Kernels that are named in C++, such as `scale<4>`."""


def compile_source(source: Source, options: Sequence[str]) -> tuple[DeviceCode, dict[str, str]]:
    """Return the code, and the symbol of each expression."""
    text = source.text + "".join(
        f"\n__device__ const void* kettle_name_{index} = (const void*){expression};"
        for index, expression in enumerate(source.expressions)
    )
    flags = [re.sub("^--gpu-architecture=", "--offload-arch=", x) for x in options]
    flags = [flag for flag in flags if flag not in ("", "-hip-pch")]
    built_in = "-include", str(own_headers("rocm") / "hip/hiprtc_built_in.h")
    unit = Unit("hiprtc.hip", text, True, (*built_in, *flags), tuple(source.headers.items()))
    code = _compile(unit)
    # Entries that the board ran include the runtime's own header with no such flag.
    others = unit.includes - {*unit.files, "hip/hip_runtime.h"}
    wanted = sorted(name for name in others if name.startswith("hip/"))
    if wanted and not any(re.match("(-I|-isystem)?/opt/rocm", flag) for flag in flags):
        doubt = f"With no -I/opt/rocm/include, the board's hiprtc may not find {wanted[0]}."
        place = running_place()
        trace.report(placed(not_compiled(f"{place}: {doubt}"), place).finding)
    symbols = {source.expressions[int(index)]: x for index, x in _NAMING.findall(code.text)}
    return replace(code, text=_NAMING.sub("", code.text)), symbols


def _compile(unit: Unit) -> DeviceCode:
    """Our copy of what hiprtc has built in may be short, so an error counts if hipcc gives one."""
    try:
        return link.compile_devices([replace(unit, flags=("-D__HIPCC_RTC__", *unit.flags))])[0]
    except BuildError as error:
        as_hipcc = replace(unit, flags=(*unit.flags, "-include", "hip/hip_bf16.h"))
        link.compile_devices([as_hipcc])
        doubt = "hipcc takes it, but hiprtc includes fewer headers, and may not."
        doubted = not_compiled(f"{str(error).rstrip('.')}. {doubt}")
        raise placed(doubted, *error.finding.places) from None
