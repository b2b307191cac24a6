"""The lookup of a GEMM's config. Submissions clear its caches, so those are aiter's."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

from harness.aiter_facts import triton_gemm
from harness.offtarget.aiter.calls import report_unknown_row, uncovered

from ._triton import arch_info
from .core import AITER_TRITON_CONFIGS_PATH

STANDARD_M_BOUNDS = triton_gemm.M_BOUNDS


@lru_cache(maxsize=1024)
def get_gemm_config(
    config_name: str,
    M: int,
    N: int | None = None,
    K: int | None = None,
    bounds: tuple[int, ...] | None = None,
    specialized_filename: str | None = None,
) -> tuple[dict[str, Any], bool]:
    """The config, and whether it is tuned for this shape. A repeated call gets the same dict."""
    family = triton_gemm.FAMILY_BY_CONFIG_NAME.get(config_name)
    if family is None or specialized_filename is not None:
        uncovered(f"get_gemm_config for {specialized_filename or config_name}")
    arch = arch_info.get_arch()
    read = vars(get_gemm_config).setdefault("_config_cache", {})
    files = read.setdefault(f"{arch}_{config_name}", {})
    for key, suffix in (("default", ""), (f"{N}_{K}", f"-N={N}-K={K}")):
        file = Path(AITER_TRITON_CONFIGS_PATH, "gemm", f"{arch}-{config_name}{suffix}.json")
        if key not in files and file.exists():
            files[key] = json.loads(file.read_bytes())
    assert "default" in files, f"there is no file {arch}-{config_name}.json"
    is_special = f"{N}_{K}" in files
    if N and K and not is_special and not triton_gemm.is_default_certain(family, N, K):
        report_unknown_row(f"gemm_{family}", N, K)
    configs = files[f"{N}_{K}" if is_special else "default"]
    key = triton_gemm.config_key(configs, M, bounds or STANDARD_M_BOUNDS)
    if key not in configs:
        raise KeyError(f"{config_name} has no config for M={M}, N={N}, K={K}")
    return dict(configs[key]), is_special and key != "any"
