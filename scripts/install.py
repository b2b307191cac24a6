"""Build .venv for `make`. It uses only the standard library, as nothing is installed yet."""

import subprocess
import sys

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("Kettle needs Python 3.11 or later. Name one with: make setup BASE_PYTHON=python3.12")

import tomllib
import venv
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

VENV = Path(".venv")
PYTHON = VENV / "bin" / "python"
# The AMD boards' versions. On Linux this torch requires exactly this Triton.
PINS = ["torch==2.10.0; sys_platform == 'linux'", "triton==3.6.0; sys_platform == 'linux'"]


def borrowed_torch() -> Path | None:
    """The folder of this Python's own torch, if that is a GPU build which Kettle can use."""
    try:
        import torch
    except ImportError:
        return None
    usable = torch.version.hip or (
        torch.version.cuda and _triton_version().startswith(("3.6.", "3.7.", "3.8."))
    )
    return Path(torch.__file__).parents[1] if usable else None


def _triton_version() -> str:
    try:
        return version("triton")
    except PackageNotFoundError:
        return ""


def requirements(project: dict, borrow: bool) -> list[str]:
    declared = project["dependencies"] + project["optional-dependencies"]["dev"]
    others = [line for line in declared if not line.startswith(("torch", "triton"))]
    return others if borrow else others + PINS


def main() -> None:
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True, symlinks=True)
    if site_packages := borrowed_torch():
        print(f"Using the torch in {site_packages} as it is.", flush=True)
        own = next(VENV.glob("lib/python*/site-packages"))
        # addsitedir follows the .pth files there, which is how a develop install is found.
        (own / "borrowed.pth").write_text(f"import site; site.addsitedir({str(site_packages)!a})\n")
    else:
        print("Installing torch and Triton into .venv: about 7 GB, once.", flush=True)
    pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    for arguments in (requirements(project, bool(site_packages)), ["--no-deps", "--editable", "."]):
        if status := subprocess.call([*pip, *arguments]):
            sys.exit(status)


if __name__ == "__main__":
    main()
