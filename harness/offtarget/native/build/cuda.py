"""Compile the device side of CUDA source with nvcc and ptxas, and read each kernel's figures."""

import re
import shutil
from math import prod
from pathlib import Path

from harness.files import content_hash
from harness.offtarget import devices
from harness.offtarget.native import ptx
from harness.offtarget.native.build import tools
from harness.offtarget.native.build.architectures import Architecture, loaded_by, split_flags
from harness.offtarget.native.build.errors import Rejected
from harness.offtarget.native.build.tools import INCLUDE, ToolFailed, cached, run_tool
from harness.offtarget.native.build.units import DeviceCode, Kernel, Unit
from harness.offtarget.native.codes import compile_error
from harness.offtarget.native.cubin_figures import WRONG_GPU
from harness.trace import Compiled

_BOARDS_RELEASE = "release 13."
# These only concern the host's side or the link, or would leave out the device code.
_NOT_FOR_A_CUBIN = re.compile(r"--?(shared|c|cubin|ptx|fatbin|dlto|dc|keep|rdc=true|cudart=.*)")
_WITH_A_VALUE = ("-ccbin", "--compiler-bindir", "-cudart", "--cudart", "-x")
_ENTRY = re.compile(
    r"Compiling entry function '(\S+)'.*?(\d+) bytes stack.*?Used (\d+) (.*?)\n", re.S
)


def compile_device(unit: Unit, outlines_torch: bool) -> DeviceCode:
    gpu = devices.target()
    built, _ = split_flags(unit.flags, gpu.arch)
    if not built:
        raise compile_error(f"nvcc knows no such architecture: {' '.join(unit.flags)}")
    loaded = loaded_by(gpu.arch, built)
    used = loaded or built[0]
    # An error for another GPU of the list ends the board's build too.
    for other in {one.source: one for one in built if one.source != used.source}.values():
        _compile(unit, other, outlines_torch)
    folder = _compile(unit, used, outlines_torch)
    text = (folder / "kernel.ptx").read_text("utf-8", errors="replace")
    kernels = _read_kernels(text, (folder / "log").read_text(), unit)
    names = ", ".join(dict.fromkeys(f"sm_{one.source}" for one in built))
    refusal = WRONG_GPU(f"nvcc builds for {names}, and the {gpu.name} is {gpu.arch}.")
    return DeviceCode(unit, text, kernels, None if loaded else refusal)


def host_flags(unit: Unit) -> list[str]:
    """Return the flags with which clang compiles the host's side of CUDA source."""
    home, arch = tools.cuda_home(tools.nvcc()), devices.target().arch
    built, _ = split_flags(unit.flags, arch)
    used = loaded_by(arch, built)
    # cub picks its tuning, and the namespace of its kernels, by this list. Other source gets one
    # list for all GPUs, and so one precompiled header.
    listed = (used.source.rstrip("af") if used and unit.uses_cub else "90") + "0"
    return [
        *("-x", "cuda", "--cuda-host-only", "-nocudalib", "--offload-arch=sm_90"),
        f"--cuda-path={home}",
        f"-D__CUDA_ARCH_LIST__={listed}",
        f"--include={INCLUDE / 'missing_from_clang.h'}",
        *_cub_flags(unit),
        *header_flags(),
    ]


def _cub_flags(unit: Unit) -> list[str]:
    """On Blackwell cub scans with TMA, which a CPU lacks. Its earlier scan gives the same sums."""
    return ["-DCCCL_DISABLE_WARPSPEED_SCAN"] if unit.uses_cub and devices.on_cpu() else []


def header_flags() -> list[str]:
    home = tools.cuda_home(tools.nvcc())
    later = [*tools.cuda_library_headers(), INCLUDE / "last"]
    own = [f"-isystem{home / 'include'}", f"-isystem{home / 'include/cccl'}"]
    return [*own, *(f"-idirafter{folder}" for folder in later)]


def confirm(unit: Unit) -> None:
    """Raise `Rejected` if the board's own compiler refuses a unit, with torch's real headers."""
    if unit.is_for_gpu:
        compile_device(unit, outlines_torch=False)
        return
    if not (compiler := shutil.which("g++")):
        return

    def check(folder: Path) -> None:
        includes = [*tools.TORCH_INCLUDES, *(header_flags() if tools.find_nvcc() else []), "-I."]
        try:
            command = [compiler, "-fsyntax-only", "-w", *includes, *unit.flags, unit.name]
            run_tool(*command, folder=unit.write(folder))
        except ToolFailed as failure:
            raise Rejected(unit, "g++", str(failure)) from None

    cached(("g++", unit, tools.TORCH_VERSION), check)


def _compile(unit: Unit, architecture: Architecture, outlines_torch: bool) -> Path:
    nvcc, arch = tools.nvcc(), devices.target().arch
    command = [nvcc, "-cubin", "-lineinfo", "-w", "-Xptxas=-v", architecture.flag(arch), "-I."]
    command += [*_device_flags(split_flags(unit.flags, arch)[1]), *_cub_flags(unit)]
    command += [f"-I{INCLUDE / 'outline'}"] if outlines_torch else []
    for flag in tools.TORCH_INCLUDES if unit.uses_torch else []:
        command += ["-isystem", flag.removeprefix("-isystem")]
    command += [f"-Xcompiler=-idirafter{folder}" for folder in tools.cuda_library_headers()]

    def compile_into(folder: Path) -> None:
        sources, kept = unit.write(folder), folder / "steps"
        kept.mkdir()
        try:
            log = run_tool(
                *command, "--keep", "--keep-dir", kept, "-x", "cu", unit.name, folder=sources
            )
        except ToolFailed as failure:
            raise _rejection(unit, str(failure), kept) from None
        (folder / "log").write_text(log)
        next(kept.glob("*.ptx")).rename(folder / "kernel.ptx")
        shutil.rmtree(kept)

    headers = tools.TORCH_VERSION, tools.folder_hash(INCLUDE / "outline")
    key = unit.files, command, tools.version_of(nvcc), unit.uses_torch and headers
    return cached(key, compile_into)


def _device_flags(flags: list[str]) -> list[str]:
    return [
        flag
        for before, flag in zip(["", *flags], flags, strict=False)
        if not _NOT_FOR_A_CUBIN.fullmatch(flag)
        and not {before, flag.partition("=")[0]} & set(_WITH_A_VALUE)
    ]


def _rejection(unit: Unit, log: str, kept: Path) -> Rejected:
    rejection = Rejected(unit, "ptxas" if "ptxas" in log else "nvcc", log)
    if number := re.search(r"\.ptx, line (\d+);", log):
        lines = next(kept.glob("*.ptx")).read_text("utf-8", errors="replace").split("\n")
        rejection.line = ptx.source_line(unit, lines, int(number[1]))
    if _BOARDS_RELEASE not in tools.version_of(tools.nvcc()):
        rejection.doubt = "This nvcc is not the board's: get that with `kettle install-nvcc`."
    return rejection


def _read_kernels(text: str, log: str, unit: Unit) -> dict[str, Kernel]:
    module, kernels = ptx.Module(text), {}
    ptxas_flags = [flag for flag in unit.flags if not flag.startswith(("-D", "-U"))]
    for symbol, stack, registers, rest in _ENTRY.findall(log):
        code = module.plain_code(symbol)
        shared = re.search(r"(\d+) bytes smem", rest)
        figures = Compiled(
            target=devices.target().arch,
            code_hash=content_hash(f"{ptxas_flags} {code}".encode()),
            assembly=code,
            registers=int(registers),
            spills=int(stack) // 4,
            shared_bytes=int(shared[1]) if shared else 0,
            fp4_matrix="kind::mxf4" in code,
        )
        bounds = re.search(r"\.(?:max|req)ntid ([\d, ]+)", module.functions[symbol].head)
        most_threads = prod(map(int, bounds[1].split(","))) if bounds else 1024
        kernels[symbol] = Kernel(figures, min(most_threads, 1024))
    return kernels
