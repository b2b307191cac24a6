"""How long `kettle eval` of `histogram_v2` takes on a warm host, and whether it agrees with here.

python -m benchmarks.warm_host CHECKOUT [--on HOST]

CHECKOUT is one of reference-kernels. The default host is this machine, reached through `env`.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import api

KERNELS_START = re.compile(r"__global__[^{;]*\{")
STEP = "{:<28} {:6.1f} s  {:<10} {}"


def evaluate(step: str, folder: str, host: str) -> None:
    command = [sys.executable, "-m", "harness", "eval", "mine", "--json", "--on", host]
    started = time.monotonic()
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    seconds, report = time.monotonic() - started, json.loads(ended.stdout)
    last = report["cases"][-1] if report.get("cases") else {}
    timing = last.get("timing") or {}
    figures = [
        f"{name} {timing[f'{name}_ns'] / 1000:.2f} µs"
        for name in ("mean", "error", "launch")
        if timing
    ]
    figures += [f"{len(last.get('kernels_ns') or ())} kernels profiled"]
    print(STEP.format(step, seconds, report.get("verdict"), ", ".join(figures)), flush=True)
    if ended.returncode:
        print(report.get("findings") or report, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--on", default="exec:env")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        api.add_boards(options.checkout.resolve(), workspace=folder)
        api.new("histogram_v2", gpu="H100", name="mine", workspace=folder)
        try:
            for step in ("cold", "again", "again"):
                evaluate(f"on the host, {step}", folder, options.on)
            [source] = Path(folder, "src").glob("*.cu")
            source.write_text(KERNELS_START.sub("\\g<0>\n__syncwarp();", source.read_text()))
            evaluate("on the host, kernel edited", folder, options.on)
            evaluate("here, nothing changed", folder, "local")
        finally:
            subprocess.run(
                [sys.executable, "-m", "harness", "hosts", "stop", options.on], cwd=folder
            )


if __name__ == "__main__":
    main()
