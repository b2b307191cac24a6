"""Registers, spills and a comparable hash, read from a compiled Triton kernel."""

import re
import subprocess

from triton import knobs
from triton.compiler import CompiledKernel

from harness.files import content_hash
from harness.gpus import Gpu
from harness.speed.loops import scalar_part
from harness.trace import Compiled

# Triton's first IR names the file of every helper that a kernel calls.
_STAND_IN_FILE = re.compile(r'loc\("[^"]*harness/offtarget/')
_BOOKKEEPING = re.compile(r"\.(loc|file|cfi_\w+)\b|(\.L|\$L__)(tmp|func_begin|func_end)\d+:")


def read_figures(kernel: CompiledKernel, gpu: Gpu) -> Compiled:
    warps, shared = kernel.metadata.num_warps, kernel.metadata.shared
    if gpu.vendor == "amd":
        assembly = kernel.asm["amdgcn"]
        registers = _number(r"\.vgpr_count:", assembly)
        spills = _number(r"\.vgpr_spill_count:", assembly)
        occupancy = _number("; Occupancy:", assembly)
        if shared:
            # LLVM's figure ignores LDS, which Triton allocates at launch. A CU has four SIMDs.
            occupancy = min(occupancy, max(1, gpu.shared_bytes // shared * warps // 4))
        code = re.sub(r";.*", "", assembly)
    else:
        assembly = kernel.asm["ptx"]
        usage = _resource_usage(kernel)
        registers, spills = _number("REG:", usage), _number("STACK:", usage) // 4
        occupancy = gpu.blocks_per_sm(warps, registers, shared)
        code = re.sub(r"//.*", "", assembly)
    return Compiled(
        target=gpu.arch,
        code_hash=content_hash(f"{warps} {shared} {_instructions(code, kernel.name)}".encode()),
        assembly=assembly,
        registers=registers,
        spills=spills,
        shared_bytes=shared,
        occupancy=occupancy,
        fp4_matrix=bool(re.search(r"v_mfma\w*f8f6f4.*(cbsz|blgp):4|kind::mxf4", code)),
        inlines_stand_in=bool(_STAND_IN_FILE.search(kernel.asm["source"])),
        threads=warps * gpu.wave_size,
        scalar_ir=scalar_part(kernel.asm["ttgir"]),
        files=tuple(x for x in kernel.metadata_group.values() if x.endswith((".ptx", ".cubin"))),
    )


def _number(label: str, text: str) -> int:
    return int(re.findall(label + r"\s*(\d+)", text)[0])


def _instructions(code: str, name: str) -> str:
    """The code without its name, its line table and the debug sections that follow it."""
    code = re.split(r"\.section\s+\.debug|\.amdgpu_metadata", code)[0]
    code = re.sub(rf"(?:(?<![\w%])|(?<=\.L)){re.escape(name)}(?=\b|_param_)", "kernel", code)
    lines = (" ".join(line.split()) for line in code.splitlines())
    return "\n".join(line for line in lines if line and not _BOOKKEEPING.match(line))


def _resource_usage(kernel: CompiledKernel) -> str:
    cubin = next(path for name, path in kernel.metadata_group.items() if name.endswith(".cubin"))
    return subprocess.check_output([knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)
