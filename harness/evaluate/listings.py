"""The code of compiled kernels as files to read. It runs on the host, where the builds are."""

import subprocess
from importlib.util import find_spec
from pathlib import Path

from harness.trace import Compiled

SUFFIXES = (".s", ".ptx", ".sass")


def listings_of(kernels: list[Compiled]) -> list[dict[str, str]]:
    """Return each kernel's texts by their file suffix: PTX and SASS, or AMD's assembly."""
    return list(map(_listings, kernels))


def _listings(kernel: Compiled) -> dict[str, str]:
    if not kernel.target.startswith("sm_") or not hasattr(kernel, "files"):
        return {".s": kernel.assembly}
    if not kernel.files:  # Only its cubin was seen.
        return {".sass": kernel.assembly}
    files = {path.suffix: path for path in map(Path, kernel.files) if path.is_file()}
    texts = {".ptx": files[".ptx"].read_text("utf-8", "replace")} if ".ptx" in files else {}
    return texts | ({".sass": _sass(files[".cubin"], kernel.symbol)} if ".cubin" in files else {})


def _sass(cubin: Path, symbol: str) -> str:
    # Triton ships both tools. Importing it to ask where they are would bring in torch.
    triton = find_spec("triton")
    tools = Path((triton and triton.origin) or "").parent / "backends" / "nvidia" / "bin"
    command: list[str | Path] = [
        tools / "cuobjdump",
        "-sass",
        *(["-fun", symbol] if symbol else []),
        cubin,
    ]
    done = subprocess.run(command, capture_output=True, text=True, env={"PATH": str(tools)})
    return done.stdout if done.returncode == 0 else f"// cuobjdump failed: {done.stderr}"
