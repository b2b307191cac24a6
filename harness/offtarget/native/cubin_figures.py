"""Registers, spills and a comparable hash, read from a cubin with the tools that Triton ships."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import triton
from triton import knobs

from harness.code.tools import cached
from harness.files import content_hash
from harness.findings import Code, Finding, Severity
from harness.gpus import KIB, Gpu
from harness.trace import Compiled

WRONG_GPU = Code(
    "cuda-wrong-gpu",
    Severity.ERROR,
    "A CUDA kernel is built for another architecture than the GPU that the submission names.",
    "Change the compiler's `-arch`, or the `#!POPCORN gpu` line.",
)
RESOURCES = Code(
    "cuda-resources",
    Severity.ERROR,
    "A CUDA kernel's block needs more shared memory, registers or threads than an SM has.",
    "Use smaller tiles, fewer stages or fewer warps.",
)
SPILLS = Code(
    "cuda-spills",
    Severity.WARNING,
    "A CUDA kernel keeps registers in local memory, which is slow.",
    "Use smaller tiles or fewer warps, and index register arrays only with constants.",
)

_INSTRUCTION = re.compile(r"^\s*/\*[0-9a-f]+\*/\s+(.*?)\s*;", re.MULTILINE)


def read_cubin(cubin: bytes, name: str, threads: int, dynamic_shared: int, gpu: Gpu) -> Compiled:
    listing = (file := _listing(cubin, name)).read_text()
    usage = {key: int(value) for key, value in re.findall(r"\b(REG|STACK|SHARED):(\d+)", listing)}
    arch = re.findall(r"code for (sm_\d+)", listing)[0]
    # From sm_90 on, the static figure includes the kibibyte that the driver keeps for itself.
    reserved = KIB if int(arch.removeprefix("sm_")) >= 90 else 0
    shared = max(0, usage["SHARED"] - reserved) + dynamic_shared
    assembly = "\n".join(_INSTRUCTION.findall(listing))
    return Compiled(
        target=arch,
        code_hash=content_hash(f"{threads} {shared} {assembly}".encode()),
        assembly=assembly,
        registers=usage["REG"],
        spills=usage["STACK"] // 4,
        shared_bytes=shared,
        occupancy=gpu.blocks_per_sm(-(-threads // 32), usage["REG"], shared) * (threads <= 1024),
        files=(str(file),),
    )


def _listing(cubin: bytes, name: str) -> Path:
    def disassemble(folder: Path) -> None:
        (folder / "in").write_bytes(cubin)
        command = [knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", "-fun", name, folder / "in"]
        # cuobjdump looks for nvdisasm, which lies beside it, on the search path.
        tools = {"PATH": knobs.nvidia.nvdisasm.path.removesuffix("nvdisasm")}
        (folder / "kernel.sass").write_bytes(subprocess.check_output(command, env=tools))

    key = "sass", content_hash(cubin), name, triton.__version__
    return cached(key, disassemble) / "kernel.sass"


def cubin_findings(name: str, compiled: Compiled, gpu: Gpu) -> Iterator[Finding]:
    # A cubin runs on its own generation of GPU, from its own minor version on.
    if compiled.target[:-1] != gpu.arch[:-1] or compiled.target > gpu.arch:
        yield WRONG_GPU(f"{name} is built for {compiled.target}, and the {gpu.name} is {gpu.arch}.")
        return
    if not compiled.occupancy:
        needs = f"{compiled.registers} registers a thread and {compiled.shared_bytes:,} bytes"
        yield RESOURCES(f"no block of {name} fits an SM: it has {needs} of shared memory.")
    if compiled.spills:
        yield SPILLS(f"{name} keeps {compiled.spills} registers in local memory.")
