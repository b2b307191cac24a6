"""Build HIP source for this machine: with g++ for the CPU, with nvcc for an NVIDIA GPU."""

import re
import shutil
import tempfile
from pathlib import Path

import torch

from harness.files import write_atomically
from harness.offtarget import devices
from harness.offtarget.native.source import INCLUDE, Source, run_tool

_CHEVRONS = re.compile(r"([\w:]+(?:\s*<[^<>;(){}]*>)?)\s*<<<(.*?)>>>", re.DOTALL)


class LocalBuildError(Exception):
    pass


def build_locally(source: Source) -> Path:
    name, *options = _compiler()
    if not (compiler := shutil.which(name)):
        raise LocalBuildError(f"{name} is not on the PATH")
    options += [flag for flag in source.flags if flag.startswith(("-D", "-U"))]
    library = source.folder(compiler, *options) / "kernel.so"
    if library.exists():
        return library
    includes = [f"-I{INCLUDE / 'local'}", f"-I{INCLUDE / 'common'}"]
    with tempfile.TemporaryDirectory() as folder:
        text = _CHEVRONS.sub(r"KETTLE_LAUNCHER((\1), \2)", source.text)
        Path(folder, "kernel.hip").write_text(text, "utf-8")
        command = [compiler, *options, *includes, "-shared", "kernel.hip", "-o", "kernel.so"]
        result = run_tool(*command, folder=folder)
        if result.returncode:
            lines = result.stderr.splitlines()
            cause = next((line for line in lines if "error" in line), result.stderr[-300:])
            raise LocalBuildError(f"{name} cannot build it for this machine ({cause.strip()})")
        write_atomically(library, Path(folder, "kernel.so").read_bytes())
    return library


def _compiler() -> list[str]:
    common = ["-std=c++20", "-O2", "-w", "-Xlinker", "--no-undefined"]
    if devices.on_cpu():
        return ["g++", *common, "-fPIC", "-fno-strict-aliasing", "-x", "c++"]
    major, minor = torch.cuda.get_device_capability()
    return ["nvcc", *common, f"-arch=sm_{major}{minor}", "-Xcompiler=-fPIC", "-x", "cu"]
