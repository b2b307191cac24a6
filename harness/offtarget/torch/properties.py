"""What `torch.cuda.get_device_properties` says of a GPU that is not here."""

from types import SimpleNamespace

from harness.gpus import H100_SXM, KIB, Gpu

# The card's full name, then as published its memory in GB and its L2 cache in MiB.
_CARDS = {
    "MI355X": ("AMD Instinct MI355X", 288, 4),
    "MI300": ("AMD Instinct MI300X", 192, 4),
    "B200": ("NVIDIA B200", 180, 126),
    "H100": (H100_SXM, 80, 50),
    "A100": ("NVIDIA A100-SXM4-80GB", 80, 40),
    "L4": ("NVIDIA L4", 24, 48),
    "T4": ("Tesla T4", 16, 4),
}


class Properties(SimpleNamespace):
    """A class of Kettle's own, so that asking for a missing property is `unchecked`."""


def properties_of(gpu: Gpu) -> Properties:
    amd = gpu.vendor == "amd"
    major, minor = divmod(int(gpu.arch[3:5] if amd else gpu.arch[3:]), 10)
    name, memory_gb, cache_mib = _CARDS.get(gpu.name, (gpu.name, 80, 50))
    reserved = 0 if amd or gpu.arch == "sm_75" else KIB
    return Properties(
        name=name,
        gcnArchName=gpu.arch,
        major=major,
        minor=minor,
        multi_processor_count=gpu.compute_units,
        total_memory=memory_gb * 10**9,
        L2_cache_size=cache_mib << 20,
        max_threads_per_block=1024,
        max_threads_per_multi_processor={"sm_75": 1024, "sm_89": 1536}.get(gpu.arch, 2048),
        regs_per_multiprocessor=(128 if amd else 64) * KIB,
        shared_memory_per_block=gpu.shared_bytes if amd else 48 * KIB,
        shared_memory_per_block_optin=gpu.shared_bytes,
        shared_memory_per_multiprocessor=gpu.shared_bytes + reserved,
        warp_size=gpu.wave_size,
    )
