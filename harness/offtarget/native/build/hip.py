"""Compile the device side of HIP source with clang, and read each kernel's figures."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

import triton
import yaml

from harness.code.tools import (
    ToolFailed,
    cached,
    cached_from_files,
    files_read,
    run_tool,
    version_of,
)
from harness.files import content_hash
from harness.offtarget import devices
from harness.offtarget.native.build import tools
from harness.offtarget.native.build.errors import Rejected
from harness.offtarget.native.build.lines import text_of
from harness.offtarget.native.build.tools import INCLUDE
from harness.offtarget.native.build.units import DeviceCode, Kernel, Unit
from harness.offtarget.native.codes import compile_error
from harness.trace import Compiled

_TRITON_AMD = Path(triton.__file__).with_name("backends") / "amd"
_ARCH_FLAGS = ("--offload-arch=", "--amdgpu-target=")
_FOR_THE_LINK = re.compile(r"-(shared|c|S|g\d?|f(no-)?gpu-rdc|Wl,.*|x|-genco|-?save-temps)|hip")
# ROCm's own names, unlike a file's `K_half` or `height`.
_IN_OUR_HEADERS = re.compile(
    r"\b(_|hip|make_)\w*(bfloat|half|fp[468])|\b(half2?|__amd_\w+|__hip\w+|thrust)\b"
    r"|\b(hiprtc|HIPRTC_)\w+"
    r"|'(__h\w+|h2?(sin|cos|tanh|exp\d*|log\d*|r?sqrt|rcp|ceil|floor|rint|trunc))'"
)
# clang's driver drops -MD for the device's side.
_LIST_FILES_READ = [
    word
    for option in ("-dependency-file", "../read", "-MT", "kernel", "-sys-header-deps")
    for word in ("-Xclang", option)
]
_NOISE = re.compile(r"^\s*(\.(loc|file|cfi_\w+)\b|\.L(tmp|func_\w+?)\d+:|;).*\n|\s*;.*", re.M)


def compile_device(unit: Unit, stubs_torch: bool) -> DeviceCode:
    arch = devices.target().arch
    asked = [flag.partition("=")[2] for flag in unit.flags if flag.startswith(_ARCH_FLAGS)]
    if asked and not any(arch in names or names == "native" for names in asked):
        raise compile_error(f"hipcc builds for {', '.join(asked)}, but the GPU is {arch}.")
    folder = _compile(unit, stubs_torch)
    assembly = (folder / "kernel.s").read_text("utf-8", errors="replace")
    return DeviceCode(unit, (folder / "kernel.ll").read_text(), _read_kernels(assembly, arch))


def host_flags(unit: Unit) -> list[str]:
    """Return the flags with which clang compiles the host's side of HIP source."""
    return [*_language_flags(), "--offload-host-only"]


def header_flags() -> list[str]:
    """Name ROCm's headers if they lie beside clang, and else Triton's part of them and ours."""
    rocm = tools.clang().parents[2] / "include"
    if (rocm / "hip/hip_fp16.h").exists():
        return [f"-idirafter{rocm}"]
    return [f"-isystem{_TRITON_AMD / 'include'}", f"-isystem{tools.own_headers('rocm')}"]


def host_command(unit: Unit) -> list:
    """Return the command for the host's side, with all of the unit's own flags."""
    language = host_flags(unit) if unit.is_for_gpu else header_flags()
    command = [tools.clang(), *tools.quiet(unit), *language, *tools.TORCH_INCLUDES, "-I."]
    return [*command, *_own_flags(unit), "-fno-lto", *tools.WATCHED_BY_CLANG]


def check_link(units: Sequence[Unit]) -> None:
    """Raise `Rejected` if clang cannot make a library of units that lack `-fPIC`."""
    clang = tools.clang()

    def link_into(folder: Path) -> None:
        for unit in units:
            command = [clang, "-w", "-O3", *host_flags(unit), "-I.", *_own_flags(unit), "-shared"]
            try:
                run_tool(
                    *command, "-no-hip-rt", unit.name, "-o", "../a.so", folder=unit.write(folder)
                )
            except ToolFailed as failure:
                if "recompile with -fPIC" not in str(failure):
                    raise
                reason = "error: the library does not link without `-fPIC`"
                raise Rejected(unit, "hipcc", reason) from None

    cached(("link", units, version_of(clang)), link_into)


def rejection(unit: Unit, compiler: str, log: str) -> Rejected:
    rejected = Rejected(unit, compiler, log)
    rejected.doubt = _doubt(rejected)
    return rejected


def _own_flags(unit: Unit) -> list[str]:
    return [x for x in unit.flags if not (_FOR_THE_LINK.fullmatch(x) or x.startswith(_ARCH_FLAGS))]


def _compile(unit: Unit, stubs_torch: bool) -> Path:
    clang, arch = tools.clang(), devices.target().arch
    flags = _own_flags(unit)
    command = [clang, *_language_flags(), "--offload-device-only", "-O3", *tools.quiet(unit), "-I."]
    command += flags
    command += [tools.GCC_SYMBOLS]  # the host code finds a kernel by its symbol
    command += [f"-I{tools.own_headers('torch_stubs')}"] if stubs_torch else []
    command += tools.TORCH_INCLUDES
    for library in (
        _TRITON_AMD / "lib/ocml.bc",
        _TRITON_AMD / "lib/ockl.bc",
        _controls(clang, arch),
    ):
        command += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", library]
    level = [flag for flag in ["-O3", *flags] if flag.startswith("-O")][-1]
    options = [x for pair in pairwise(flags) if pair[0] == "-mllvm" for x in pair]

    def compile_into(folder: Path) -> list[Path]:
        sources, ir = unit.write(folder), folder / "kernel.ll"
        goal = ["-gline-tables-only", "-S", "-emit-llvm", *_LIST_FILES_READ]
        _run(unit, [*command, *goal, unit.name, "-o", ir], sources)
        back_end = [*_target(clang), f"-mcpu={arch}", level, "-Xclang", "-disable-llvm-passes"]
        # Only an object file has its inline assembly read, and only assembly has the figures.
        for form, suffix in [("-S", ".s"), *[("-c", ".o")] * (" asm " in ir.read_text())]:
            _run(unit, [*back_end, *options, form, ir, "-o", ir.with_suffix(suffix)], sources)
        return files_read(folder / "read")

    key = unit.files, command, version_of(clang), triton.__version__
    return cached_from_files(key, compile_into)


def _language_flags() -> list[str]:
    return [
        *("-x", "hip", f"--offload-arch={devices.target().arch}", "-nogpulib", "-nogpuinc"),
        "-D__HIP_PLATFORM_AMD__=1",
        f"-isystem{_resources(tools.clang())}/include/cuda_wrappers",
        *header_flags(),
        *("-include", "__clang_hip_runtime_wrapper.h"),
    ]


def _target(clang: Path) -> list[Path | str]:
    return [clang, "-target", "amdgcn-amd-amdhsa", "-nogpulib", "-w", "-x", "ir"]


@cache
def _resources(clang: Path) -> str:
    return run_tool(clang, "-print-resource-dir").strip()


def _controls(clang: Path, arch: str) -> Path:
    text = (INCLUDE / "controls.ll").read_text().replace("ISA_VERSION", f"{arch[3:5]}0{arch[5]}")
    command = [*_target(clang), "-c", "-emit-llvm", "-", "-o", "controls.bc"]
    key = text, version_of(clang)
    return cached(key, lambda folder: run_tool(*command, folder=folder, text=text)) / "controls.bc"


def _run(unit: Unit, command: list, folder: Path) -> None:
    try:
        run_tool(*command, folder=folder)
    except ToolFailed as failure:
        raise rejection(unit, f"the {devices.target().arch} compile", str(failure)) from None


def _doubt(rejection: Rejected) -> str:
    """Say why ROCm's own clang and headers may take what ours refuse."""
    reason, line = rejection.reason, rejection.own_line()
    if "local memory" in reason:
        return ""
    # The real ones declare far more, and bring in other headers.
    if any(name.startswith("hipblaslt/") for name in rejection.unit.includes):
        return "It may compile with hipBLASLt's own headers."
    if reason.startswith("expected"):
        return ""
    if _IN_OUR_HEADERS.search(reason):
        return "It may compile with ROCm's own headers."
    is_a_builtin = line and "__builtin_amdgcn" in text_of(rejection.unit, line)
    if (is_a_builtin and "undeclared" not in reason) or ("unknown" in reason.lower() and not line):
        return "It may compile with ROCm's own clang."
    return ""


def _read_kernels(assembly: str, arch: str) -> dict[str, Kernel]:
    metadata = re.search(r"\.amdgpu_metadata\n(.*)\n\s*\.end_amdgpu_metadata", assembly, re.DOTALL)
    code = re.split(r"\.section\s+\.debug|\.amdgpu_metadata", assembly)[0]
    code_hash = content_hash(
        re.sub(r".*(__hip_cuid_|\.ident\b).*", "", _NOISE.sub("", code)).encode()
    )
    kernels = {}
    for kernel in yaml.safe_load(metadata[1])["amdhsa.kernels"] if metadata else []:
        body, _, notes = assembly.partition(f"\n{kernel['.name']}:")[2].partition("; Occupancy: ")
        figures = Compiled(
            target=arch,
            code_hash=content_hash(f"{code_hash} {kernel['.name']}".encode()),
            assembly=assembly,
            registers=kernel[".vgpr_count"],
            spills=kernel[".vgpr_spill_count"],
            shared_bytes=kernel[".group_segment_fixed_size"],
            occupancy=int(notes.split()[0]) if notes[:1].isdigit() else None,
            fp4_matrix="_f8f6f4" in body,
            symbol=kernel[".name"],
        )
        own = [x for x in kernel.get(".args", []) if not x[".value_kind"].startswith("hidden")]
        places = tuple((argument[".offset"], argument[".size"]) for argument in own)
        kernels[kernel[".name"]] = Kernel(figures, kernel[".max_flat_workgroup_size"], places)
    return kernels
