"""How many candidates one search tries on one host and on eight, with simulated trials.

python -m benchmarks.many_hosts [--trial SECONDS] [--budget SECONDS]

Each host is a real one on this machine, reached through `env`. Only its GPU is the tests' fake.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
ON_EACH_HOST = """
import sys
if "harness.evaluate.hosts.server" in sys.orig_argv:
    from pathlib import Path
    from harness.evaluate.process import fork_server
    from tests.fake_gpu import FakeGpu
    fork_server.start = lambda: None
    FakeGpu(Path("trials.log"), pause_s={trial_s}).install(setattr)
"""
TEMPLATE = """
def behaviour(rows, columns):
    knobs = {{ a }}, {{ b }}, {{ c }}
    return dict(code=knobs, ns=1000 + sum((value - 11) ** 2 for value in knobs))
"""


def candidates_tried(hosts: int, trial_s: float, budget_s: float) -> int:
    with tempfile.TemporaryDirectory() as folder:
        knobs = {name: {"default": 1, "range": list(range(1, 21))} for name in "abc"}
        variant = {"problem": str(ROOT / "examples/row-norm"), "template": "t.j2", "knobs": knobs}
        Path(folder, "t.j2").write_text(TEMPLATE)
        Path(folder, "start.yaml").write_text(json.dumps(variant))
        Path(folder, "hosts.yaml").write_text("warm: 0")
        Path(folder, "sitecustomize.py").write_text(ON_EACH_HOST.format(trial_s=trial_s))
        search_path = os.pathsep.join([folder, str(ROOT), *sys.path])
        env = os.environ | {"PYTHONPATH": search_path, "CUDA_VISIBLE_DEVICES": "0"}
        command = [sys.executable, "-m", "harness", "tune", "start.yaml", "--json", "--jobs", "1"]
        command += ["--case", "1", "--budget", f"{budget_s}s", "--on", f"exec:env*{hosts}"]
        ended = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        report = json.loads(ended.stdout or "{}")
        return report.get("candidates") or sys.exit(ended.stdout + ended.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trial", type=float, default=1, help="the seconds that one trial takes")
    parser.add_argument("--budget", type=float, default=120, help="half is kept for the finals")
    options = parser.parse_args()
    one, eight = (candidates_tried(hosts, options.trial, options.budget) for hosts in (1, 8))
    print(f"one host {one}, eight hosts {eight}: {eight / one:.1f} times as many")


if __name__ == "__main__":
    main()
