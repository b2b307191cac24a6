import shutil
from typing import Annotated

import typer

from harness.cli.options import JsonOption
from harness.cli.output import print_json, stdout
from harness.errors import UsageError
from harness.offtarget import cutlass_headers

_PYPI_HELP = "Take NVIDIA's last wheel, 4.2.0, where GitHub cannot be reached."


def command(
    from_pypi: Annotated[bool, typer.Option("--from-pypi", help=_PYPI_HELP)] = False,
    as_json: JsonOption = False,
) -> None:
    """Install CUTLASS's C++ headers from NVIDIA's repository, in the boards' release."""
    if not (from_pypi or shutil.which("git")):
        raise UsageError("This needs git. Install it, or add --from-pypi for an older release.")
    if not cutlass_headers.install(from_pypi):
        advice = "" if from_pypi else " With --from-pypi, pip installs an older release."
        raise UsageError(f"CUTLASS could not be downloaded; the reason is above.{advice}")
    folder, release = cutlass_headers.folder(), cutlass_headers.installed_release()
    if as_json:
        print_json({"cutlass": str(folder), "release": release})
    else:
        other = f" The boards have {cutlass_headers.RELEASE}." if from_pypi else ""
        stdout.print(f"Installed CUTLASS {release} in {folder}.{other}")
