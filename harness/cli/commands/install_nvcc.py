from harness.cli.options import JsonOption
from harness.cli.output import print_json, stdout
from harness.errors import UsageError
from harness.offtarget import nvcc_wheels


def command(as_json: JsonOption = False) -> None:
    """Install the NVIDIA boards' CUDA compiler from NVIDIA's wheels (330 MB). It needs no GPU."""
    if nvcc_wheels.install():
        raise UsageError("pip could not install NVIDIA's wheels; its message is above.")
    if as_json:
        print_json({"nvcc": str(nvcc_wheels.nvcc())})
    else:
        stdout.print(f"Installed {nvcc_wheels.nvcc()}")
