"""How long a plain `kettle eval` takes on two cores with no GPU, and how much memory it holds.

python -m benchmarks.ranked_on_cpu CHECKOUT [BOARD_OR_FILE...] [--mode test]

CHECKOUT is one of reference-kernels. A board stands for its starter. With none, the six boards of
pmpp_v2 whose reference a CPU can compute are run. Launches are never reused, but builds are.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

BOARDS = [
    f"{x}_v2" for x in ("vectoradd", "grayscale", "vectorsum", "prefixsum", "histogram", "sort")
]
KETTLE = [sys.executable, "-m", "harness"]
ENV = {
    "CUDA_VISIBLE_DEVICES": "",
    "KETTLE_REUSE": "0",
    "PYTHONPATH": str(Path(__file__).parents[1]),
}


def evaluate(target: str, options: list[str], workspace: Path) -> str:
    command, report = [*KETTLE, "eval", target, "--json", *options], workspace / "report.json"
    started, cpu_s, peak = time.monotonic(), dict[int, float](), 0
    with report.open("w") as output:
        process = psutil.Popen(command, cwd=workspace, env=os.environ | ENV, stdout=output)
    # The workers are killed, not waited for, so they must be read while they live.
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            cpu_s |= {one.pid: sum(one.cpu_times()[:2]) for one in family}
            # Mapped files are left out, since the system can drop their pages.
            peak = max(peak, sum(x.rss - x.shared for x in map(psutil.Process.memory_info, family)))
        time.sleep(0.5)
    wall_s, result = time.monotonic() - started, json.loads(report.read_text())
    found = result["findings"]
    reasons = "".join(
        f"\n    {x['code']}: {x['message']}"
        for x in found
        if x["severity"] not in ("note", "warning")
    )
    figures = f"{wall_s:4.0f} s  {sum(cpu_s.values()):4.0f} s of CPU  {peak / 1e9:4.1f} GB"
    return f"{result['verdict']:<9}  {figures}{reasons}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("targets", nargs="*", default=BOARDS)
    given, options = parser.parse_known_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    free = psutil.virtual_memory().available / 1e9
    print(f"load average {os.getloadavg()[0]:.1f}, {free:.1f} GB free")
    with tempfile.TemporaryDirectory() as folder:

        def kettle(*arguments: str) -> None:
            command, env = [*KETTLE, *arguments], os.environ | ENV
            subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)

        kettle("boards", "add", str(given.checkout.resolve()))
        for target in given.targets:
            if is_file := Path(target).is_file():
                path = Path(target).resolve()
            else:
                kettle("new", target)
            outcome = evaluate(str(path) if is_file else target, options, Path(folder))
            print(f"{Path(target).stem:<14} {outcome}", flush=True)


if __name__ == "__main__":
    main()
