"""Settings with which clangd understands a kernel's source, for completion in an editor."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import yaml

from harness.gpus import nearest_gpu
from harness.offtarget import nvcc_wheels

_CLANGS_HEADERS = Path(nvcc_wheels.__file__).with_name("native") / "include" / "clang"


def clangd_settings(gpu: str) -> str:
    """Return a `.clangd` file with this machine's paths to CUDA and to torch."""
    card = nearest_gpu(gpu)
    arch = card.arch if card.vendor == "nvidia" else "sm_90"  # HIP is converted from CUDA.
    installed = shutil.which("nvcc")
    # If there is none yet, `kettle install-nvcc` will put it there.
    is_own = nvcc_wheels.nvcc().exists() or not installed
    cuda = (nvcc_wheels.nvcc() if is_own else Path(installed or "").resolve()).parents[1]
    torch = find_spec("torch")
    roots = [Path(folder) for folder in (torch and torch.submodule_search_locations) or ()]
    system = [
        root / part for root in roots for part in ("include", "include/torch/csrc/api/include")
    ]
    flags = [
        *("-xcuda", "-std=c++20", "-Wno-unknown-cuda-version", "-ferror-limit=0"),
        f"--cuda-gpu-arch={arch}",
        f"--cuda-path={cuda}",
        *(f"-isystem{folder}" for folder in (cuda / "include", cuda / "include/cccl", *system)),
        # clang's own CUDA headers lack some of nvcc's names, and want two that CUDA 13 dropped.
        f"--include={_CLANGS_HEADERS / 'missing_from_clang.h'}",
        *(f"-idirafter{root.parent / 'nvidia/cu13/include'}" for root in roots),
        f"-idirafter{_CLANGS_HEADERS}",
    ]
    comment = (
        "# For clangd, with this machine's paths. Delete it, and `kettle new` writes it anew.\n"
    )
    return comment + yaml.safe_dump({"CompileFlags": {"Add": flags}}, allow_unicode=True, width=999)
