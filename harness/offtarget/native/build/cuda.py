"""Compile the device side of CUDA source with nvcc and ptxas, and read each kernel's figures."""

import re
from collections.abc import Sequence
from pathlib import Path

from harness.code import nvcc, ptx
from harness.code.ptx.module import source_line
from harness.code.tools import (
    ToolFailed,
    cached,
    run_tool,
    version_of,
)
from harness.files import content_hash
from harness.offtarget import devices
from harness.offtarget.native.build import tools
from harness.offtarget.native.build.architectures import Architecture, loaded_by, split_flags
from harness.offtarget.native.build.errors import Rejected
from harness.offtarget.native.build.flags import is_relocatable
from harness.offtarget.native.build.units import DeviceCode, Kernel, Unit
from harness.offtarget.native.codes import compile_error
from harness.offtarget.native.cubin_figures import WRONG_GPU
from harness.trace import Compiled

_BOARDS_RELEASE = "release 13."
_CHOOSES_THE_STEPS = re.compile(
    r"--?(shared|c|compile|cubin|ptx|fatbin|dlto|dc|device-c|keep|save-temps|(rdc|cudart|ccbin|x)=.*)"
)
_NEEDS_PIC = "recompile with -fPIC"
_NEEDS_DEVICE_LINK = re.compile("Unresolved extern|separate compilation|relocatable")
_ENTRY = re.compile(
    r"Compiling entry function '(\S+)'.*?(\d+) bytes stack.*?Used (\d+) (.*?)\n", re.S
)


def compile_device(unit: Unit, stubs_torch: bool) -> DeviceCode:
    gpu = devices.target()
    built, _ = split_flags(unit.flags, gpu.arch)
    if not built:
        raise compile_error(f"nvcc knows no such architecture: {' '.join(unit.flags)}")
    loaded = loaded_by(gpu.arch, built)
    used = loaded or built[0]
    # An error for another GPU of the list ends the board's build too.
    others = {one.source: one for one in built if one.source != used.source}.values()
    seconds = sum(_compile(unit, other, stubs_torch).seconds for other in others)
    outcome = _compile(unit, used, stubs_torch)
    kernels, seconds = _read_kernels(outcome, unit), seconds + outcome.seconds
    names = ", ".join(dict.fromkeys(f"sm_{one.source}" for one in built))
    refusal = WRONG_GPU(f"nvcc builds for {names}, and the {gpu.name} is {gpu.arch}.")
    return DeviceCode(unit, outcome.ptx, kernels, None if loaded else refusal, seconds)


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
        f"--include={tools.own_headers('clang') / 'missing_from_clang.h'}",
        *_cub_flags(unit),
        *_version_macros(unit),
        *header_flags(),
    ]


def _version_macros(unit: Unit) -> list[str]:
    """Tell source that asks which nvcc this is. With none, CUTLASS launches nothing."""
    if not (unit.uses_cutlass or any("__CUDACC_VER_" in text for text in unit.files.values())):
        return []
    numbers = re.findall(r"V(\d+)\.(\d+)\.(\d+)", version_of(tools.nvcc()))[0]
    parts = zip(("MAJOR", "MINOR", "BUILD"), numbers, strict=True)
    return [f"-D__CUDACC_VER_{part}__={number}" for part, number in parts]


def _cub_flags(unit: Unit) -> list[str]:
    """On Blackwell cub scans with TMA, which a CPU lacks. Its earlier scan gives the same sums."""
    return ["-DCCCL_DISABLE_WARPSPEED_SCAN"] if unit.uses_cub and devices.on_cpu() else []


def header_flags() -> list[str]:
    home = tools.cuda_home(tools.nvcc())
    later = [*tools.cuda_library_headers(), tools.own_headers("clang")]
    own = [f"-isystem{home / 'include'}", f"-isystem{home / 'include/cccl'}"]
    return [*own, *(f"-idirafter{folder}" for folder in later)]


def host_command(unit: Unit, host_options: Sequence[str]) -> list:
    """Return the command with which nvcc and g++ compile the host's side, as on the board."""
    source = _used(unit).source
    options = [f"-Xcompiler={option}" for option in host_options]
    return [*_command(unit), f"-gencode=arch=compute_{source},code=compute_{source}", *options]


def check_link(units: Sequence[Unit]) -> None:
    """Raise `Rejected` if nvcc cannot make a library of units that lack `-fPIC`."""
    compiler = tools.nvcc()

    def link_into(folder: Path) -> None:
        objects = [folder / f"{index}.o" for index in range(len(units))]
        try:
            for unit, file in zip(units, objects, strict=True):
                command = [*_command(unit), _used(unit).flag(devices.target().arch)]
                run_tool(*command, "-c", unit.name, "-o", file, folder=unit.write(folder))
            run_tool(compiler, "-shared", "-cudart=none", *objects, "-o", folder / "library.so")
        except ToolFailed as failure:
            if _NEEDS_PIC in str(failure):
                reason = "error: the library does not link without `-Xcompiler -fPIC`"
                raise Rejected(units[0], "nvcc", reason) from None
            raise

    cached(("link", units, version_of(compiler)), link_into)


def rejection(unit: Unit, compiler: str, log: str) -> Rejected:
    rejected = Rejected(
        unit, "ptxas" if re.search("^ptxas.*(error|fatal)", log, re.M) else compiler, log
    )
    if compiler == "nvcc" and _BOARDS_RELEASE not in version_of(tools.nvcc()):
        rejected.doubt = "This nvcc is not the board's: get that with `kettle install-nvcc`."
    elif is_relocatable(unit.flags) and _NEEDS_DEVICE_LINK.search(rejected.reason):
        rejected.doubt = "Kettle does not link device code across files."
    return rejected


def _used(unit: Unit) -> Architecture:
    built, _ = split_flags(unit.flags, arch := devices.target().arch)
    return loaded_by(arch, built) or built[0]


def _command(unit: Unit, stubs_torch: bool = False) -> list:
    """Return nvcc with the unit's flags, but for those that choose a GPU or what to make."""
    flags = unit.flags if stubs_torch else tools.flags_for_torch(unit)
    flags = split_flags(flags, devices.target().arch)[1]
    command = [tools.nvcc(), *tools.quiet(unit), "-I.", *_cub_flags(unit)]
    command += [f"-I{tools.own_headers('torch_stubs')}"] if stubs_torch else []
    command += [flag for flag in flags if not _CHOOSES_THE_STEPS.fullmatch(flag)]
    for flag in tools.TORCH_INCLUDES:
        command += ["-isystem", flag.removeprefix("-isystem")]
    command += [f"-Xcompiler=-idirafter{folder}" for folder in tools.cuda_library_headers()]
    return [*command, "-x", "cu"] if unit.is_for_gpu else command


def _compile(unit: Unit, architecture: Architecture, stubs_torch: bool) -> nvcc.Outcome:
    # nvcc reads kernels again for the host, with no __CUDA_ARCH__. `-cuda` goes as far as that.
    goal = "-cuda" if any("__CUDA_ARCH" in text for text in unit.files.values()) else "-cubin"
    command = [*_command(unit, stubs_torch), goal, "-lineinfo", "-Xptxas=-v"]
    command += [architecture.flag(devices.target().arch), unit.name]
    outcome = nvcc.run(nvcc.Job(list(map(str, command)), unit.files))
    if outcome.is_refused:
        rejected = rejection(unit, "nvcc", outcome.log)
        if number := re.search(r"\.ptx, line (\d+);", outcome.log):
            rejected.line = source_line(outcome.ptx, int(number[1]), unit.own_file)
        raise rejected
    return outcome


def _read_kernels(outcome: nvcc.Outcome, unit: Unit) -> dict[str, Kernel]:
    module, kernels = ptx.Module(outcome.ptx), {}
    ptxas_flags = [flag for flag in unit.flags if not flag.startswith(("-D", "-U"))]
    for symbol, stack, registers, rest in _ENTRY.findall(outcome.log):
        code = module.plain_code(symbol)
        shared = re.search(r"(\d+) bytes smem", rest)
        figures = Compiled(
            target=devices.target().arch,
            code_hash=content_hash(f"{ptxas_flags} {code}".encode()),
            assembly=module.text_of(symbol),
            registers=int(registers),
            spills=int(stack) // 4,
            shared_bytes=int(shared[1]) if shared else 0,
            fp4_matrix="kind::mxf4" in code,
            files=tuple(outcome.files),
        )
        kernels[symbol] = Kernel(figures)
    return kernels
