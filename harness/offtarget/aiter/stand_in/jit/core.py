"""Where aiter finds its tuned tables, and how it binds a native module."""

import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from harness.offtarget.aiter import csv_tables, gemm_tables, install_folder, moe_tables
from harness.offtarget.aiter.calls import uncovered

AITER_ROOT_DIR = str(install_folder.root())
_CONFIGS = install_folder.package() / "configs"
_KEY_BY_TABLE = {tables.TABLE: tables.KEY for tables in (gemm_tables, moe_tables)}

AITER_CONFIG_FMOE = os.environ.get("AITER_CONFIG_FMOE", f"{_CONFIGS}/{moe_tables.TABLE}.csv")
AITER_CONFIG_GEMM_A4W4 = os.environ.get(
    "AITER_CONFIG_GEMM_A4W4", f"{_CONFIGS}/{gemm_tables.TABLE}.csv"
)


class AITER_CONFIG:
    @property
    def AITER_CONFIG_FMOE_FILE(self) -> str:
        return self.get_config_file("AITER_CONFIG_FMOE", AITER_CONFIG_FMOE, moe_tables.TABLE)

    @property
    def AITER_CONFIG_GEMM_A4W4_FILE(self) -> str:
        variable = "AITER_CONFIG_GEMM_A4W4"
        return self.get_config_file(variable, AITER_CONFIG_GEMM_A4W4, gemm_tables.TABLE)

    def __getattr__(self, name: str) -> str:
        if name.startswith("AITER_CONFIG_") and name.endswith("_FILE"):
            uncovered(f"the table {name}")
        raise AttributeError(f"'AITER_CONFIG' object has no attribute '{name}'")

    @lru_cache(maxsize=20)  # noqa: B019 (submissions clear this very cache)
    def get_config_file(self, env_name: str, default_file: str, tuned_file_name: str) -> str:
        found = sorted((_CONFIGS / "model_configs").glob(f"*{tuned_file_name}*"))
        shipped = [str(path) for path in found if path.is_file() and "untuned" not in path.name]
        listed = os.environ.get(env_name) or os.pathsep.join([default_file, *shipped])
        return self.update_config_files(listed, tuned_file_name)

    def update_config_files(self, file_path: str, merge_name: str) -> str:
        if merge_name not in _KEY_BY_TABLE:
            uncovered(f"the table {merge_name}")
        if os.pathsep not in file_path:
            return file_path
        merged = install_folder.MERGED_TABLES / f"{merge_name}.csv"
        csv_tables.merge(file_path.split(os.pathsep), _KEY_BY_TABLE[merge_name], merged)
        return str(merged)


AITER_CONFIGS = AITER_CONFIG()


def compile_ops(
    _md_name: str, fc_name: str | None = None, gen_func: Any = None, gen_fake: Any = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator. Nothing is built until the function that it binds is called."""

    def bind(function: Callable[..., Any]) -> Callable[..., Any]:
        name = f"{fc_name or function.__name__} of the native module {_md_name}"
        return lambda *_, **__: uncovered(name)

    return bind
