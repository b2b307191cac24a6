"""What an NVIDIA GPU and compute-sanitizer say of the small kernels that test the CPU's checks.

Run it as `python -m benchmarks.native_on_gpu`. It prints a line of JSON for each run, and then
each kernel's verdict on the GPU beside the one that the tests demand of the CPU.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

KERNELS = Path(__file__).parents[1] / "tests/data/small-kernels"
TOOLS = ("plain", "memcheck", "racecheck", "initcheck", "synccheck")
TIMEOUT_S = 25
# Starting CUDA takes far longer than a kernel, so right kernels share a process.
GROUP = 7
CAN_HANG = ("mma_after_lanes_have_left", "wgmma_in_a_small_block", "wgmma_in_two_warps")

sys.path.insert(0, str(KERNELS))
import reference  # noqa: E402

INPUT = torch.randn(1024, generator=torch.Generator().manual_seed(1))


def build(source: Path, folder: Path) -> tuple[Path, list[str]]:
    """Return the program for a source file, and the names of its cases."""
    program = folder / source.stem
    flags = ["-gencode=arch=compute_90a,code=sm_90a", "-std=c++17", "-lineinfo"]
    subprocess.run(["nvcc", *flags, source, KERNELS / "main.cpp", "-o", program], check=True)
    names = re.findall(r"^(?:KERNEL|HOST)\((\w+)", source.read_text(), re.MULTILINE)
    return program, [name for name in names if name not in CAN_HANG]


def command_for(tool: str) -> list[str]:
    if tool == "plain":
        return []
    command = ["compute-sanitizer", "--tool", tool, "--print-limit", "2", "--show-backtrace", "no"]
    # Without padding, a write past one allocation lands in the next.
    return [*command, "--max-connections", "200", *(["--padding", "512"] * (tool == "memcheck"))]


def complaint(tool: str, done: subprocess.CompletedProcess[str]) -> str | None:
    if done.returncode in (124, 137, -9):
        return "timed out"
    if tool == "plain":
        return (done.stdout.strip() or f"exit {done.returncode}") if done.returncode else None
    summary = re.search(r"SUMMARY: (\d+ .*)", done.stdout)
    return "no summary" if not summary else None if summary[1][0] == "0" else summary[1]


def is_right(name: str, output: Path) -> bool:
    values = torch.from_numpy(np.fromfile(output, np.float32))
    return reference.check_implementation((name, INPUT), values)[0]


def run(program: Path, names: list[str], tool: str) -> dict[str, str]:
    """Return what a tool has against each case. A group with a complaint is run one by one."""
    folder = Path(tempfile.mkdtemp(dir=program.parent))
    INPUT.numpy().tofile(folder / "input")
    command = ["timeout", "-k", "2", str(TIMEOUT_S), *command_for(tool), str(program), *names]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    text = complaint(tool, done)
    against = dict.fromkeys(names, text) if text else {}
    if tool == "plain" and not text:
        against = {name: "wrong output" for name in names if not is_right(name, folder / name)}
    printed = (done.stdout + done.stderr)[:2000]
    record = {"tool": tool, "cases": names, "against": against, "printed": printed}
    sys.stdout.write(json.dumps(record) + "\n")
    sys.stdout.flush()
    if text and len(names) > 1:
        with ThreadPoolExecutor() as pool:
            alone = pool.map(lambda name: run(program, [name], tool), names)
        return {name: text for one in alone for name, text in one.items()}
    return against


def groups_of(names: list[str]) -> list[list[str]]:
    right = [name for name in names if name in reference.RIGHT]
    groups = [right[start : start + GROUP] for start in range(0, len(right), GROUP)]
    return groups + [[name] for name in names if name not in right]


def main() -> None:
    against: dict[str, list[str]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        built = list(pool.map(lambda source: build(source, Path(folder)), KERNELS.glob("*.cu")))
        runs = [
            (tool, pool.submit(run, program, group, tool))
            for tool in TOOLS
            for program, names in built
            for group in groups_of(names)
        ]
        for tool, future in runs:
            for name, text in future.result().items():
                against[name].append(f"{tool}: {text}")
    for name in (name for _, names in built for name in names):
        on_cpu = "unchecked" if name in reference.NOT_MODELLED else "pass"
        on_gpu = "; ".join(against[name]) or "pass"
        print(f"{name:30} {reference.WRONG.get(name, on_cpu):25} {on_gpu}")


if __name__ == "__main__":
    main()
