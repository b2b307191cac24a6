"""Compile HIP source for the submission's own GPU and read each kernel's figures."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import triton
import yaml

from harness import trace
from harness.files import content_hash, write_atomically
from harness.findings import Finding
from harness.offtarget import devices
from harness.offtarget.native.codes import COMPILE_ERROR, NOT_COMPILED
from harness.offtarget.native.source import INCLUDE, Source, run_tool

_TRITON_AMD = Path(triton.__file__).with_name("backends") / "amd"
_COMPILER = re.compile(r"hipcc|clang\+\+(-\d+)?")
_ERROR = re.compile(r"^(?:kernel\.hip:(\d+):\d+: )?.*?error: (.*)$", re.MULTILINE)
_OUR_HEADERS_FAULT = re.compile(r"file not found|bfloat|(identifier|name) '(__h|h2|__half|half)")
"""ROCm has headers that we lack, and our hip_bf16.h is a small part of the real one."""
_NOISE = re.compile(r"^.*(__hip_cuid_|\.ident\b|\.file\b|\.loc\b).*\n", re.MULTILINE)


@dataclass(frozen=True)
class TargetBuild:
    kernels: dict[str, trace.Compiled] = field(default_factory=dict)
    """By mangled name."""
    finding: Finding | None = None

    def kernel(self, name: str) -> trace.Compiled | None:
        """For a template, the instance that takes the most registers."""
        matches = [
            compiled
            for symbol, compiled in self.kernels.items()
            if symbol == name or f"{len(name)}{name}" in symbol
        ]
        return max(matches, key=lambda compiled: compiled.registers, default=None)


@cache
def compile_for_target(source: Source) -> TargetBuild:
    arch = devices.target().arch
    if not (compiler := find_compiler(arch)):
        message = f"No compiler here knows {arch}. Install one with `apt install clang-22`."
        return TargetBuild(finding=NOT_COMPILED(message))
    cached = source.folder(str(compiler.resolve()), arch, triton.__version__) / "kernel.s"
    if not cached.exists():
        result = _compile(compiler, source, arch)
        if result.returncode:
            return TargetBuild(finding=_explain(result.stderr, source, arch))
        write_atomically(cached, result.stdout.encode())
    return TargetBuild(_read_kernels(cached.read_text(), arch))


def find_compiler(arch: str) -> Path | None:
    """Return hipcc, or else the newest clang, provided that it can compile for `arch`."""
    found = [
        path
        for folder in os.get_exec_path()
        for pattern in ("hipcc", "clang++*")
        for path in Path(folder).glob(pattern)
        if _COMPILER.fullmatch(path.name) and os.access(path, os.X_OK)
    ]
    for path in sorted(found, key=lambda path: path.name, reverse=True):
        probe = [path, *_device_flags(arch), "-nogpuinc", "-nogpulib", os.devnull]
        if run_tool(*probe).returncode == 0:
            return path
    return None


def _device_flags(arch: str) -> list[str]:
    return ["-x", "hip", f"--offload-arch={arch}", "--offload-device-only", "-S", "-o", "-"]


def _compile(compiler: Path, source: Source, arch: str) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.hip").write_text(source.text, "utf-8")
        toolkit = [] if compiler.name == "hipcc" else _without_rocm(compiler, arch, folder)
        command = [compiler, *_device_flags(arch), *toolkit, "-O3", *source.flags, "kernel.hip"]
        return run_tool(*command, folder=folder)


def _without_rocm(clang: Path, arch: str, folder: str) -> list[str]:
    """Flags that give a plain clang the HIP headers and device libraries which Triton ships."""
    controls = (INCLUDE / "controls.ll").read_text()
    version = f"{arch[3]}{arch[4]}0{arch[5]}"
    assemble = [clang, "-target", "amdgcn-amd-amdhsa", "-nogpulib", "-x", "ir", "-c", "-emit-llvm"]
    controls = controls.replace("ISA_VERSION", version)
    run_tool(*assemble, "-", "-o", "controls.bc", folder=folder, text=controls).check_returncode()
    resources = run_tool(clang, "-print-resource-dir").stdout.strip()
    flags = ["-nogpulib", "-nogpuinc", "-D__HIP_PLATFORM_AMD__"]
    for headers in (
        f"{resources}/include/cuda_wrappers",
        _TRITON_AMD / "include",
        INCLUDE / "common",
    ):
        flags += ["-isystem", str(headers)]
    for library in (_TRITON_AMD / "lib/ocml.bc", _TRITON_AMD / "lib/ockl.bc", "controls.bc"):
        flags += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", str(library)]
    return [*flags, "-include", "__clang_hip_runtime_wrapper.h"]


def _explain(log: str, source: Source, arch: str) -> Finding:
    errors = _ERROR.findall(log)
    number, reason = errors[0] if errors else ("", log.strip()[-300:])
    line = source.text.split("\n")[int(number) - 1].strip() if number else ""
    place = f" at line {number} of the HIP source, `{line}`" if number else ""
    message = f"The {arch} compile stops{place}: {reason}"
    if not errors or (_OUR_HEADERS_FAULT.search(reason) and "local memory" not in reason):
        return NOT_COMPILED(f"{message}. It may compile with ROCm's own headers.")
    return COMPILE_ERROR(message)


def _read_kernels(assembly: str, arch: str) -> dict[str, trace.Compiled]:
    metadata = re.search(r"\.amdgpu_metadata\n(.*)\n\s*\.end_amdgpu_metadata", assembly, re.DOTALL)
    code_hash = content_hash(_NOISE.sub("", assembly).encode())
    kernels = {}
    for kernel in yaml.safe_load(metadata[1])["amdhsa.kernels"] if metadata else []:
        body, _, figures = assembly.partition(f"\n{kernel['.name']}:")[2].partition("; Occupancy: ")
        kernels[kernel[".name"]] = trace.Compiled(
            target=arch,
            code_hash=code_hash,
            assembly=assembly,
            registers=kernel[".vgpr_count"],
            spills=kernel[".vgpr_spill_count"],
            shared_bytes=kernel[".group_segment_fixed_size"],
            occupancy=int(figures.split()[0]) if figures[:1].isdigit() else None,
            fp4_matrix="_f8f6f4" in body,
        )
    return kernels
