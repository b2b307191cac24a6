"""The code of compiled kernels as files to read. It runs on the host, where the builds are."""

import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

from harness.trace import Compiled

SUFFIXES = (".s", ".ptx", ".sass")


def listings_of(kernels: list[Compiled]) -> list[dict[str, str]]:
    """Return each kernel's texts by their file suffix: PTX and SASS, or AMD's assembly."""
    return list(map(_listings, kernels))


def _listings(kernel: Compiled) -> dict[str, str]:
    if not kernel.target.startswith("sm_"):
        return {".s": kernel.assembly}
    files = {path.suffix: path for path in map(Path, kernel.files)}
    texts = {x: files[x].read_text("utf-8", "replace") for x in SUFFIXES if x in files}
    if ".cubin" in files:
        [symbol, *_] = re.findall(r"\.entry\s+([\w$]+)", kernel.assembly)
        texts[".sass"] = _sass(files[".cubin"], symbol)
    return texts


def _sass(cubin: Path, symbol: str) -> str:
    # Triton ships both tools. Importing it to ask where they are would bring in torch.
    triton = find_spec("triton")
    tools = Path((triton and triton.origin) or "").parent / "backends" / "nvidia" / "bin"
    command = [f"{tools}/cuobjdump", "-sass", "-fun", symbol, str(cubin)]
    done = subprocess.run(command, capture_output=True, text=True, env={"PATH": str(tools)})
    return done.stdout if done.returncode == 0 else f"// cuobjdump failed: {done.stderr}"
