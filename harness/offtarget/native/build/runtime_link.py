"""Link host code against our stand-in for the runtime."""

import re
from pathlib import Path
from typing import Any

from harness.code.symbols import demangled
from harness.emulate.threads import engine
from harness.offtarget import devices
from harness.offtarget.native.build import tools
from harness.offtarget.native.build.host import toolchain
from harness.offtarget.native.build.tools import INCLUDE, cached, run_tool

_QUERIES = INCLUDE.parent / "runtime/queries.cpp"
_FROM_BLOB, _MAKES_TENSOR = (
    _QUERIES.with_name("from_blob.cpp"),
    "_ZN2at11TensorMaker11make_tensorEv",
)
_VENDORS_CALL = re.compile(
    r"(__)?(cuda|hip|cu|(cu|hip)(blas|solver|fft|rand|sparse|dnn|rtc)|nvrtc)[A-Z]\w*|rocblas_\w+"
)
_TORCHS_CALL = re.compile(
    r"_ZNK?2at4cuda(?!4blas\d+_cublasGetErrorEnum|6solver|6sparse|6detail)\w+"
)
"""What is left of `at::cuda` after queries.cpp, but for the names of errors."""
_TORCH_LIBRARIES = ("c10", "torch_cpu", "torch_python", "c10_cuda", "torch_cuda")


def link_objects(objects: list[Path], uses_torch: bool) -> Path:
    queries = _queries()
    command: list[Any] = [tools.clang(), "-shared", "-fPIC", "-w", "-Wl,-Bsymbolic,-z,now"]
    command += ["-O2", "-Wl,--wrap=memcpy,--wrap=memmove,--wrap=memset"]
    command += [*objects, queries, engine.library_file()]
    libraries = [tools.TORCH / f"lib/lib{name}.so" for name in _TORCH_LIBRARIES]
    libraries = [library for library in libraries if uses_torch and library.exists()]

    def link_into(folder: Path) -> None:
        wanted = set(run_tool("nm", "--undefined-only", "-j", *objects, queries).split())
        wanted -= set(run_tool("nm", "--defined-only", "-j", *objects, queries).split())
        calls = sorted(filter(_VENDORS_CALL.fullmatch, wanted))
        torchs = sorted(x for x in wanted if _TORCHS_CALL.fullmatch(x) and "(" in demangled(x))
        (folder / "calls.c").write_text(_forwarders(calls, torchs))
        # The linker takes seconds to read torch's libraries. Empty ones of the same names will do.
        stand_ins = [_empty_library(library.name) for library in libraries]
        needed = ["-Wl,--no-as-needed", *stand_ins, f"-Wl,-rpath,{tools.TORCH / 'lib'}"]
        needed += [_from_blob()] if _MAKES_TENSOR in wanted else []
        run_tool(*command, *needed, "-x", "c", "calls.c", "-o", "library.so", folder=folder)

    key = command, libraries, _forwarders(["any"], ["other"]), _FROM_BLOB.read_text()
    return cached(key, link_into) / "library.so"


def _from_blob() -> Path:
    command = [tools.clang(), "-c", "-fPIC", "-w", "-std=c++20", *tools.TORCH_INCLUDES]
    command += [f'-DSYMBOL="{_MAKES_TENSOR}"', _FROM_BLOB, "-o", "from_blob.o"]
    key = command, _FROM_BLOB.read_text(), tools.TORCH_VERSION
    return cached(key, lambda folder: run_tool(*command, folder=folder)) / "from_blob.o"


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


def _forwarders(calls: list[str], torchs: list[str]) -> str:
    """Return C that asks Python for each function at load, and passes every call on as it is.

    A call of torch's is only reported, and then throws: nothing could stand for its result.
    """
    names = [*calls, *torchs]
    lookups = "".join(f'to_{name} = kettle_resolve("{name}");' for name in names)
    return "\n".join(
        [
            "extern long (*(*kettle_resolve)(const char*))(void);",
            "void kettle_give_up(void);",
            *(f"static long (*to_{name})(void);" for name in names),
            # A tail call leaves the arguments where they are, whatever their types.
            *(
                f"long {name}(void) {{ if (!kettle_resolve) return 0;"
                f" __attribute__((musttail)) return to_{name}(); }}"
                for name in calls
            ),
            *(f"void {name}(void) {{ to_{name}(); kettle_give_up(); }}" for name in torchs),
            f"__attribute__((constructor(101))) static void connect(void) {{ {lookups} }}",
        ]
    )


def _queries() -> Path:
    gpu = devices.target()
    is_amd = gpu.vendor == "amd"
    facts = {
        "NAME": f'"{gpu.card.name}"',
        "ARCH": f'"{gpu.arch}"',
        "MAJOR": gpu.version[0],
        "MINOR": gpu.version[1],
        "UNITS": gpu.compute_units,
        "WARP_SIZE": gpu.wave_size,
        "THREADS_A_UNIT": gpu.threads_per_unit,
        "BLOCKS_A_UNIT": gpu.blocks_per_unit,
        "REGISTERS": gpu.registers_per_unit,
        "SHARED_BYTES": gpu.shared_bytes,
        "DEFAULT_SHARED_BYTES": gpu.default_shared_bytes,
        "RESERVED_SHARED_BYTES": gpu.reserved_shared_bytes,
        "MEMORY_BYTES": gpu.card.memory_bytes,
        "L2_BYTES": gpu.card.l2_bytes,
        "PERSISTING_L2_BYTES": gpu.persisting_l2_bytes,
        "ACCESS_WINDOW_BYTES": gpu.access_window_bytes,
        "BUS_BITS": gpu.card.bus_bits,
        "HAS_CLUSTERS": int(gpu.has_clusters),
    }
    command = [tools.clang(), "-c", "-fPIC", "-w", *(f"-DGPU_{x}={y}" for x, y in facts.items())]
    command += ["-D__HIP_PLATFORM_AMD__"] if is_amd else []
    command += [*toolchain().header_flags(), "-x", "c++", "-", "-o", "queries.o"]
    text = _QUERIES.read_text()
    folder = cached((command, text), lambda folder: run_tool(*command, folder=folder, text=text))
    return folder / "queries.o"
