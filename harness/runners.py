"""The software on the leaderboard's runners, from kernelbot's recipes as of July 2026."""

import base64
import json
import zlib
from dataclasses import dataclass

SCRIPT_LIMIT_S = 120
"""For the run as a script that comes before each stage."""


@dataclass(frozen=True)
class RunnerImage:
    python: tuple[int, int]
    versions: dict[str, str | None]
    """The release of CUDA, and of each library by its module. None where that is not known."""
    packages: frozenset[str]
    """What can be imported there, beside the standard library and the problem's own files."""
    is_complete: bool = True
    """False if the recipe is not public, so that the runner may have more packages."""
    driver_takes_ptx: bool = True
    """False if its nvcc is newer than its driver, which may then refuse to compile PTX."""

    @property
    def triton(self) -> str:
        return str(self.versions["triton"])


def _names(*groups: str) -> frozenset[str]:
    return frozenset(name for group in groups for name in group.split())


_TORCH = """torch torchgen functorch triton numpy ninja wheel packaging pip setuptools pkg_resources
    distutils filelock fsspec jinja2 markupsafe mpmath networkx sympy typing_extensions"""
_CUDA = "cuda nvidia"
_CUTE = "cutlass nvidia_cutlass_dsl"
_REQUESTS = "requests certifi charset_normalizer idna urllib3"
_PYTEST = "pytest iniconfig pluggy pygments yaml"
_HELION = "helion filecheck joblib markdown_it mdurl psutil rich scipy sklearn threadpoolctl tqdm"
_AITER = """aiter flydsl _mlir einops pandas psutil pybind11 matplotlib PIL dateutil pytz six
    pyparsing contourpy cycler fontTools kiwisolver amdsmi"""
_MODAL = "tinygrad nvmath numba llvmlite modal aiohttp google grpclib click typer toml"

_ON_MODAL = RunnerImage(
    (3, 13),
    {"cuda": "13.3", "torch": "2.12", "triton": "3.7", "cutlass": "4.5.2"},
    _names(_TORCH, _CUDA, _CUTE, _REQUESTS, _PYTEST, _HELION, _MODAL),
    driver_takes_ptx=False,
)
_ON_AMD = RunnerImage((3, 12), {"torch": "2.10", "triton": "3.6"}, _names(_TORCH, _PYTEST, _AITER))
_ELSEWHERE = {
    "NVIDIA": RunnerImage(
        (3, 10),
        {"cuda": "13.0", "torch": "2.9", "triton": "3.5", "cutlass": None},
        _names(_TORCH, _CUDA, _CUTE),
        is_complete=False,
    ),
    "B200_Nebius": RunnerImage(
        (3, 13),
        {"cuda": "13.0", "torch": None, "triton": "3.6", "helion": None},
        _names(_TORCH, _CUDA, _REQUESTS, _PYTEST, _HELION, "fla causal_conv1d einops transformers"),
    ),
}


def image_of(gpu: str) -> RunnerImage:
    """Return the runner for a GPU, by the leaderboard's name for it."""
    return _ELSEWHERE.get(gpu) or (_ON_AMD if gpu.startswith("MI") else _ON_MODAL)


def packed_size(content: object) -> int:
    """The characters that `content` takes in a GitHub job's input, packed as the server does."""
    return len(base64.b64encode(zlib.compress(json.dumps(content).encode())))
