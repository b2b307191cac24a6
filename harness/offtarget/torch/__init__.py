"""torch, made to behave as it does on the board."""

from harness.offtarget import devices


def install() -> None:
    from harness.offtarget.torch import (
        legacy_types,
        own_timing,
        poison,
        rocm_version,
    )

    poison.install()
    legacy_types.install_poison()
    install_absent_gpu()
    if devices.on_cpu():
        own_timing.install()
    if devices.local_vendor() != "amd" and devices.target().vendor == "amd":
        rocm_version.install()


def install_absent_gpu() -> None:
    """On a CPU, make `cuda` work. A board's reference needs that as much as a submission."""
    from harness.offtarget.torch import absent_cuda, cuda_on_cpu, host_tensors

    if devices.on_cpu():
        absent_cuda.install()
        cuda_on_cpu.install()
        host_tensors.install()
