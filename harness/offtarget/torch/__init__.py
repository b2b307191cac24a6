"""torch, made to behave as it does on the board."""

from harness.offtarget import devices
from harness.offtarget.torch import cuda_on_cpu, poison, rocm_version, torch_compile


def install() -> None:
    poison.install()
    if devices.on_cpu():
        cuda_on_cpu.install()
    if devices.local_vendor() != "amd":
        torch_compile.install()
        if devices.target().vendor == "amd":
            rocm_version.install()
