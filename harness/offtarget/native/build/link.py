"""Build a submission's units, and link their host code against our stand-in for the runtime."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from harness.offtarget import devices
from harness.offtarget.native.build import tools
from harness.offtarget.native.build.errors import Rejected
from harness.offtarget.native.build.host import compile_host, toolchain
from harness.offtarget.native.build.lines import place_of
from harness.offtarget.native.build.names import demangled, qualified_name
from harness.offtarget.native.build.tools import INCLUDE, cached, run_tool, side_by_side
from harness.offtarget.native.build.units import DeviceCode, Unit
from harness.offtarget.native.codes import BuildError, compile_error, not_compiled

ENGINE = INCLUDE.parent / "cpu/engine"
_QUERIES = INCLUDE.parent / "cpu/queries.cpp"
_VENDORS_CALL = re.compile(
    r"(__)?(cuda|hip|cu|(cu|hip)(blas|solver|fft|rand|sparse|dnn|rtc)|nvrtc)[A-Z]\w*|rocblas_\w+"
)
_TORCH_LIBRARIES = ("c10", "torch_cpu", "torch_python", "c10_cuda", "torch_cuda")
ARGUMENT_WORDS = 12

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
    return Library(side_by_side([lambda: _link(objects, uses_torch)])[0], units, codes)


def engine_library() -> Path:
    command = [tools.clang(), "-std=c++20", "-O2", "-w", "-fPIC", "-shared", "-U_FORTIFY_SOURCE"]
    command += ["-fno-strict-aliasing", "-fno-semantic-interposition", "-Wl,-Bsymbolic-functions"]
    key = command, tools.folder_hash(ENGINE), tools.version_of(tools.clang())
    command += [ENGINE / "engine.cpp", "-o", "engine.so"]
    return cached(repr(key), lambda folder: run_tool(*command, folder=folder)) / "engine.so"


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
    return compile_error(f"{place_of(*declared[0])}: {message}")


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


def _link(objects: list[Path], uses_torch: bool) -> Path:
    engine, queries = engine_library(), _queries()
    command: list[Any] = [tools.clang(), "-shared", "-fPIC", "-w", "-Wl,-Bsymbolic,-z,now"]
    command += [*objects, queries, engine]
    libraries = [tools.TORCH / f"lib/lib{name}.so" for name in _TORCH_LIBRARIES]
    libraries = [library for library in libraries if uses_torch and library.exists()]

    def link_into(folder: Path) -> None:
        wanted = set(run_tool("nm", "--undefined-only", "-j", *objects).split())
        wanted -= set(run_tool("nm", "--defined-only", "-j", *objects, queries).split())
        (folder / "calls.c").write_text(
            _forwarders(sorted(filter(_VENDORS_CALL.fullmatch, wanted)))
        )
        # The linker takes seconds to read torch's libraries. Empty ones of the same names will do.
        stand_ins = [_empty_library(library.name) for library in libraries]
        needed = ["-Wl,--no-as-needed", *stand_ins, f"-Wl,-rpath,{tools.TORCH / 'lib'}"]
        run_tool(*command, *needed, "-x", "c", "calls.c", "-o", "library.so", folder=folder)

    return cached((command, libraries), link_into) / "library.so"


def _empty_library(name: str) -> Path:
    command = [
        tools.clang(),
        "-shared",
        "-nostdlib",
        f"-Wl,-soname,{name}",
        "-x",
        "c",
        "-",
        "-o",
        name,
    ]
    return cached(command, lambda folder: run_tool(*command, folder=folder)) / name


def _forwarders(names: list[str]) -> str:
    """Return C that passes each call on to Python, with the words that may hold its arguments."""
    parameters = ", ".join(f"long a{index}" for index in range(ARGUMENT_WORDS))
    words = ", ".join(f"a{index}" for index in range(ARGUMENT_WORDS))
    return "long kettle_runtime_call(const char*, const long*);\n" + "".join(
        f"long {name}({parameters})"
        f' {{ return kettle_runtime_call("{name}", (long[]){{{words}}}); }}\n'
        for name in names
    )


def _queries() -> Path:
    gpu = devices.target()
    is_amd = gpu.vendor == "amd"
    major, minor = divmod(int(gpu.arch[3:5] if is_amd else gpu.arch[3:]), 10)
    facts = {
        "NAME": f'"{gpu.name}"',
        "ARCH": f'"{gpu.arch}"',
        "MAJOR": major,
        "MINOR": minor,
        "UNITS": gpu.compute_units,
        "WARP_SIZE": gpu.wave_size,
        "SHARED_BYTES": gpu.shared_bytes,
    }
    command = [tools.clang(), "-c", "-fPIC", "-w", *(f"-DGPU_{x}={y}" for x, y in facts.items())]
    command += ["-D__HIP_PLATFORM_AMD__"] if is_amd else []
    command += [*toolchain().header_flags(), "-x", "c++", "-", "-o", "queries.o"]
    text = _QUERIES.read_text()
    folder = cached((command, text), lambda folder: run_tool(*command, folder=folder, text=text))
    return folder / "queries.o"
