"""What `torch.cuda.get_device_properties` says of a GPU that is not here."""

from types import SimpleNamespace

from harness.gpus import MOST_THREADS, Gpu


class Properties(SimpleNamespace):
    """A class of Kettle's own, so that asking for a missing property is `unchecked`."""


def properties_of(gpu: Gpu) -> Properties:
    major, minor = gpu.version
    return Properties(
        name=gpu.card.name,
        gcnArchName=gpu.arch,
        major=major,
        minor=minor,
        multi_processor_count=gpu.compute_units,
        total_memory=gpu.card.memory_bytes,
        L2_cache_size=gpu.card.l2_bytes,
        memory_bus_width=gpu.card.bus_bits,
        max_threads_per_block=MOST_THREADS,
        max_threads_per_multi_processor=gpu.threads_per_unit,
        regs_per_multiprocessor=gpu.registers_per_unit,
        shared_memory_per_block=gpu.default_shared_bytes,
        shared_memory_per_block_optin=gpu.shared_bytes,
        shared_memory_per_multiprocessor=gpu.shared_bytes + gpu.reserved_shared_bytes,
        warp_size=gpu.wave_size,
    )
