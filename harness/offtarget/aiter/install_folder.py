"""The stand-in's private copy of aiter's install folder, which holds only its configs.

Submissions write there to choose kernels. Each worker has its own, so no other run sees that.
"""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.offtarget.aiter import gemm_tables, moe_tables
from harness.offtarget.aiter.redirect import redirect

ON_THE_BOARD = Path("/home/runner/aiter")
MERGED_TABLES = Path("/tmp/aiter_configs")
"""Where aiter writes the tables that it merges, whichever process or user it runs in."""
CONFIG_FOLDERS = ("configs", "ops/triton/configs")
"""Under the package: the CSV tables, and the JSON configs of the Triton kernels."""


@cache
def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="kettle-aiter-", ignore_cleanup_errors=True)


def root() -> Path:
    # The runner takes a missing file under `stand_in` for one that the board may have.
    return Path(_scratch().name, "stand_in")


def package() -> Path:
    return root() / "aiter"


@cache
def fill() -> None:
    """Write the configs that aiter comes with, and make the board's paths lead to them."""
    tables, triton_configs = (package() / folder for folder in CONFIG_FOLDERS)
    for folder in (tables / "model_configs", triton_configs / "gemm", package() / "jit"):
        folder.mkdir(parents=True)
    moe_tables.write_shipped_tables(tables)
    gemm_tables.write_shipped_table(tables)
    gemm_tables.write_triton_configs(triton_configs / "gemm")
    redirect(ON_THE_BOARD, root())
    redirect(MERGED_TABLES, root() / "merged")
