from harness.cli.output import stdout
from harness.errors import UsageError
from harness.offtarget import nvcc_wheels


def command() -> None:
    """Install the NVIDIA boards' CUDA compiler from NVIDIA's wheels (330 MB). It needs no GPU."""
    if nvcc_wheels.install():
        raise UsageError("pip could not install NVIDIA's wheels; its message is above.")
    stdout.print(f"Installed {nvcc_wheels.nvcc()}")
