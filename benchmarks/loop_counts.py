"""Count the instructions in the K loop of gfx950 assembly that `kettle check --asm DIR` wrote.

python -m benchmarks.loop_counts DIR/*.s
"""

import re
import sys
from collections import Counter
from pathlib import Path

KINDS = {
    "matrix": r"v_mfma",
    "vector": r"v_",
    "LDS": r"ds_",
    "barriers": r"s_barrier",
    "wide loads": r"(buffer|global)_load_dwordx[234]",
    "narrow loads": r"(buffer|global)_load",
}


def inner_loop(assembly: str) -> str | None:
    """From the loop's header to the last branch back to it. None if the compiler left no loop."""
    loop = re.search(r"^(\.LBB\w+):[^\n]*Inner Loop Header.*branch\w* \1$", assembly, re.M | re.S)
    return loop[0] if loop else None


def count_kinds(assembly: str) -> Counter[str]:
    kinds = (
        next((kind for kind, pattern in KINDS.items() if re.match(pattern, name)), None)
        for name in re.findall(r"^\s+([a-z]\w+)", assembly, re.M)
    )
    return Counter(filter(None, kinds))


def main(paths: list[str]) -> None:
    print(" | ".join(["file", "counted", *KINDS, "vector per matrix"]))
    for path in map(Path, paths):
        assembly = path.read_text()
        loop = inner_loop(assembly)
        counts = count_kinds(loop or assembly)
        if counts["matrix"]:
            cells = [path.stem, "loop" if loop else "kernel", *(str(counts[one]) for one in KINDS)]
            print(" | ".join([*cells, f"{counts['vector'] / counts['matrix']:.1f}"]))


if __name__ == "__main__":
    main(sys.argv[1:])
