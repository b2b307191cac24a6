"""Where aiter finds its tuned MoE table. The install folder is a private temporary one."""

import os
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.offtarget.aiter import moe_tables
from harness.offtarget.aiter.calls import uncovered

_folder = TemporaryDirectory(prefix="kettle-aiter-", ignore_cleanup_errors=True)
AITER_ROOT_DIR = _folder.name
__file__ = f"{AITER_ROOT_DIR}/aiter/jit/core.py"
_CONFIGS = Path(AITER_ROOT_DIR, "aiter", "configs")
Path(__file__).parent.mkdir(parents=True)
moe_tables.write_shipped_tables(_CONFIGS)

AITER_CONFIG_FMOE = os.environ.get("AITER_CONFIG_FMOE", str(_CONFIGS / "tuned_fmoe.csv"))


class AITER_CONFIG:
    @property
    def AITER_CONFIG_FMOE_FILE(self) -> str:
        return self.get_config_file("AITER_CONFIG_FMOE", AITER_CONFIG_FMOE, "tuned_fmoe")

    @lru_cache(maxsize=20)  # noqa: B019 (submissions clear this very cache)
    def get_config_file(self, env_name: str, default_file: str, tuned_file_name: str) -> str:
        found = sorted((_CONFIGS / "model_configs").glob(f"*{tuned_file_name}*"))
        shipped = [str(path) for path in found if path.is_file() and "untuned" not in path.name]
        listed = os.environ.get(env_name) or os.pathsep.join([default_file, *shipped])
        return self.update_config_files(listed, tuned_file_name)

    def update_config_files(self, file_path: str, merge_name: str) -> str:
        if merge_name != "tuned_fmoe":
            uncovered(f"the table {merge_name}")
        if os.pathsep not in file_path:
            return file_path
        merged = Path(AITER_ROOT_DIR, "merged", f"{merge_name}.csv")
        moe_tables.merge(file_path.split(os.pathsep), merged)
        return str(merged)


AITER_CONFIGS = AITER_CONFIG()
