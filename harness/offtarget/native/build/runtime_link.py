"""Link host code against our stand-in for the runtime."""

import re
from pathlib import Path
from typing import Any

from harness.offtarget import devices
from harness.offtarget.native.build import tools
from harness.offtarget.native.build.host import toolchain
from harness.offtarget.native.build.tools import INCLUDE, cached, run_tool

ENGINE = INCLUDE.parent / "cpu/engine"
_QUERIES = INCLUDE.parent / "cpu/queries.cpp"
_VENDORS_CALL = re.compile(
    r"(__)?(cuda|hip|cu|(cu|hip)(blas|solver|fft|rand|sparse|dnn|rtc)|nvrtc)[A-Z]\w*|rocblas_\w+"
)
_TORCH_LIBRARIES = ("c10", "torch_cpu", "torch_python", "c10_cuda", "torch_cuda")
ARGUMENT_WORDS = 12


def engine_library() -> Path:
    command = [tools.clang(), "-std=c++20", "-O2", "-w", "-fPIC", "-shared", "-U_FORTIFY_SOURCE"]
    command += ["-fno-strict-aliasing", "-fno-semantic-interposition", "-Wl,-Bsymbolic-functions"]
    key = command, tools.folder_hash(ENGINE), tools.version_of(tools.clang())
    command += [ENGINE / "engine.cpp", "-o", "engine.so"]
    return cached(repr(key), lambda folder: run_tool(*command, folder=folder)) / "engine.so"


def link_objects(objects: list[Path], uses_torch: bool) -> Path:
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
