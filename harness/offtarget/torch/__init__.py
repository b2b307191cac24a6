"""torch, made to behave as it does on the board."""

from harness.offtarget import devices


def install() -> None:
    from harness.offtarget.torch import build_version, legacy_types, own_timing, poison

    poison.install()
    legacy_types.install_poison()
    install_absent_gpu()
    if devices.on_cpu():
        own_timing.install()
    if devices.local_vendor() != devices.target().vendor:
        build_version.install()


def install_absent_gpu() -> None:
    """On a CPU, make `cuda` work. A board's reference needs that as much as a submission."""
    from harness.offtarget.torch import absent_cuda, cuda_on_cpu, host_tensors

    if devices.on_cpu():
        absent_cuda.install()
        cuda_on_cpu.install()
        host_tensors.install()
