"""What changed between two calls in the figures that the advice rests on."""

from collections.abc import Iterator, Sequence

from harness.gpus import GPUS, Gpu
from harness.speed.advice import advise
from harness.speed.workload import execution_of, hot_code
from harness.trace import Launch


def figure_changes(before: Sequence[Launch], after: Sequence[Launch]) -> list[str]:
    """List the figures and the limits that differ, kernel by kernel."""
    targets = {launch.compiled.target for launch in (*before, *after) if launch.compiled}
    gpu = next((gpu for gpu in GPUS.values() if {gpu.arch} == targets), None)
    if not gpu:
        return []  # Figures for two architectures do not compare.
    changes = [f"launches {len(before)} -> {len(after)}"] * (len(before) != len(after))
    advice = [advise(launches, gpu) for launches in (before, after)]
    for pair in _pairs(before, after):
        old, new = (_figures(launch, gpu) for launch in pair)
        if pair[0].grid != pair[1].grid or old != new:
            for figures, launch, given in zip((old, new), pair, advice, strict=True):
                limits = [one.limit for one in given if one.kernel == launch.name]
                figures["limits"] = "/".join(limits) or "none"
        shown = [
            f"{key} {old[key]} -> {new[key]}" for key in old if new.get(key, old[key]) != old[key]
        ]
        changes += [f"{pair[1].name}: {', '.join(shown)}"] if shown else []
    return changes


def _pairs(before: Sequence[Launch], after: Sequence[Launch]) -> Iterator[tuple[Launch, Launch]]:
    """Match each kernel's first launch by name, and the rest in order if as many are left."""
    old, new = ({x.name: x for x in reversed(side) if x.compiled} for side in (before, after))
    for name in reversed([name for name in new if name in old]):
        yield old.pop(name), new.pop(name)
    if len(old) == len(new):
        yield from zip(reversed(old.values()), reversed(new.values()), strict=True)


def _figures(launch: Launch, gpu: Gpu) -> dict[str, str]:
    compiled = launch.compiled
    assert compiled
    code, execution, is_amd = hot_code(compiled), execution_of(launch), gpu.vendor == "amd"
    figures = {
        "registers": compiled.registers,
        "spills": compiled.spills,
        "LDS bytes" if is_amd else "shared bytes": compiled.shared_bytes,
        "waves/SIMD" if is_amd else "blocks/SM": compiled.occupancy,
        "instructions a warp": execution.instructions if execution.is_complete else None,
        "per matrix instruction": code.others_per_matrix,
        "narrow loads": sum(width <= 4 for width in code.load_widths),
    }
    return {name: f"{value:.0f}" for name, value in figures.items() if value is not None}
