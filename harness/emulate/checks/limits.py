"""The launches that a GPU refuses, in any language."""

from dataclasses import dataclass
from enum import Enum, auto
from math import prod

from harness.emulate.checks.faults import GRID_TOO_LARGE
from harness.findings import Code, Finding, Place, Severity
from harness.gpus import MOST_THREADS, Gpu
from harness.trace import Launch

CUDA_BAD_LAUNCH = Code(
    "cuda-launch",
    Severity.ERROR,
    "The target GPU refuses a CUDA launch or call. That is silent unless the launcher checks.",
    "Use a grid that is not empty, and a block within `__launch_bounds__` and 1,024 threads. Ask "
    "for more than 48 KiB of shared memory with `cudaFuncSetAttribute`.",
)
HIP_BAD_LAUNCH = Code(
    "hip-launch",
    Severity.ERROR,
    "The target GPU refuses a HIP launch or call. That is silent unless the launcher checks.",
    "Use a grid that is not empty, a block within `__launch_bounds__` and 1,024 threads, and "
    "less dynamic LDS.",
)
_DEEPEST_BLOCK = 64


class Limit(Enum):
    """What a launch is past. A runtime has an error code for each."""

    EMPTY = auto()
    SHAPE = auto()
    GRID = auto()
    REGISTERS = auto()
    CLUSTER = auto()
    COOPERATIVE = auto()


@dataclass(frozen=True)
class Refusal:
    limit: Limit
    finding: Finding


@dataclass(frozen=True)
class Bounds:
    """What a kernel's code and attributes ask of its launches."""

    most_threads: int = MOST_THREADS
    exact_block: tuple[int, ...] | None = None
    exact_cluster: tuple[int, ...] | None = None
    most_dynamic_shared: int | None = None
    """None if only the GPU limits it."""
    largest_cluster: int = 8


def refusal(gpu: Gpu, launch: Launch, bounds: Bounds, place: Place | None) -> Refusal | None:
    """Return why the GPU refuses a launch, or None if it takes it."""
    lead = f"{place}: {launch.name}" if place else launch.name
    grid = launch.grid or (1,)
    if launch.block and (past := _past_block_limit(gpu, launch, bounds)):
        shared = launch.compiled.shared_bytes if launch.compiled else launch.dynamic_shared
        memory = "shared memory" if gpu.vendor == "nvidia" else "LDS"
        sizes = f"grid {grid}, block {launch.block} and {shared:,} bytes of {memory}"
        code = CUDA_BAD_LAUNCH if gpu.vendor == "nvidia" else HIP_BAD_LAUNCH
        return Refusal(past[0], code(f"{lead} is launched with {sizes}. {past[1]}", place))
    if 0 in grid:
        return None  # Triton launches nothing.
    block = launch.block or (_threads(launch),)
    for axis, (size, threads) in enumerate(zip(grid, (*block, 1, 1), strict=False)):
        if size > (most := gpu.most_blocks_along(axis, threads)):
            sizes = f"{size:,} along {'xyz'[axis]}, and the {gpu.name} takes {most:,}"
            return Refusal(Limit.GRID, GRID_TOO_LARGE(f"{lead} has a grid of {sizes}.", place))
    if launch.is_cooperative and prod(grid) > (resident := resident_blocks(gpu, launch)):
        units = "programs" if launch.kind == "triton" else "blocks"
        sizes = f"{prod(grid):,} {units}, and the {gpu.name} holds {resident:,}"
        finding = GRID_TOO_LARGE(f"{lead} has a cooperative grid of {sizes}.", place)
        return Refusal(Limit.COOPERATIVE, finding)
    return None


def resident_blocks(gpu: Gpu, launch: Launch) -> int:
    """Return how many of a launch's blocks the GPU holds at once."""
    code = launch.compiled
    registers, shared = (code.registers, code.shared_bytes) if code else (0, launch.dynamic_shared)
    return gpu.resident_blocks(_threads(launch), registers, shared)


def _threads(launch: Launch) -> int:
    return prod(launch.block or [(launch.compiled and launch.compiled.threads) or 1])


def _past_block_limit(gpu: Gpu, launch: Launch, bounds: Bounds) -> tuple[Limit, str] | None:
    grid, block, code = launch.grid or (1,), launch.block or (1,), launch.compiled
    is_nvidia, allowed = gpu.vendor == "nvidia", bounds.most_dynamic_shared
    if 0 in grid + block:
        return Limit.EMPTY, "Neither may be empty."
    if prod(block) > MOST_THREADS or (is_nvidia and prod(block[2:]) > _DEEPEST_BLOCK):
        return Limit.SHAPE, f"The {gpu.name} allows 1,024 threads{', and 64 along z' * is_nvidia}."
    if prod(block) > bounds.most_threads:
        return Limit.SHAPE, f"Its __launch_bounds__ allows {bounds.most_threads:,} threads."
    if bounds.exact_block not in (None, block):
        return Limit.SHAPE, f"Its code is for a block of exactly {bounds.exact_block}."
    if (code.shared_bytes if code else launch.dynamic_shared) > gpu.shared_bytes:
        return Limit.SHAPE, f"The {gpu.name} allows {gpu.shared_bytes:,} bytes."
    if allowed is not None and launch.dynamic_shared > allowed:
        asking = "must be asked for with cudaFuncSetAttribute"
        return Limit.SHAPE, f"More than {allowed:,} bytes of dynamic shared memory {asking}."
    if is_nvidia and code and not resident_blocks(gpu, launch):
        return Limit.REGISTERS, f"At {code.registers} registers a thread, it fits no SM."
    if launch.cluster and (reason := _cluster_misfit(gpu, grid, launch.cluster, bounds)):
        return Limit.CLUSTER, reason
    return None


def _cluster_misfit(
    gpu: Gpu, grid: tuple[int, ...], cluster: tuple[int, ...], bounds: Bounds
) -> str | None:
    if bounds.exact_cluster not in (None, cluster):
        return f"Its code is for clusters of {bounds.exact_cluster}, not {cluster}."
    if 0 in cluster or any(size % part for size, part in zip(grid, cluster, strict=False)):
        return f"The grid must be a multiple of its cluster, {cluster}."
    if prod(cluster) > (most := bounds.largest_cluster if gpu.has_clusters else 1):
        return f"Its cluster of {prod(cluster)} blocks is past the limit of {most}."
    return None
