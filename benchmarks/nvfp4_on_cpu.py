"""How long a kernel with TMA and tcgen05 takes to check on two cores with no GPU.

python -m benchmarks.nvfp4_on_cpu CHECKOUT [--group FILE] [--gemm FILE]

CHECKOUT is one of reference-kernels. The files default to the boards' own CuTe DSL submissions.
Each is evaluated twice: the first run also compiles whatever is not in the cache.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.ranked_on_cpu import ENV, KETTLE, evaluate

RANKED_CASE = "m: 128; n: 7168; k: 2048; l: 1; seed: 1111"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--group", type=Path, help="a file for nvfp4_group_gemm")
    parser.add_argument("--gemm", type=Path, help="a file for nvfp4_gemm")
    given = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    print(f"load average {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as folder:
        adding = [*KETTLE, "boards", "add", str(given.checkout.resolve())]
        subprocess.run(adding, cwd=folder, env=os.environ | ENV, check=True, capture_output=True)
        for board, file, cases in (
            ("nvfp4_group_gemm", given.group, ["--mode", "test"]),
            ("nvfp4_gemm", given.gemm, ["--mode", "benchmark", "--case", RANKED_CASE]),
        ):
            file = file or given.checkout / "problems/nvidia" / board / "submission.py"
            for run in ("first", "again"):
                outcome = evaluate(str(file.resolve()), ["--problem", board, *cases], Path(folder))
                print(f"{board:<17} {run}  {outcome}", flush=True)


if __name__ == "__main__":
    main()
