"""How long Triton would compile on the board, where its cache is empty when an upload starts."""

import os
from typing import Any

import triton

from harness import cache, trace
from harness.offtarget.compat import why_untested

_compiled = trace.job_state.setdefault("Triton kernels", {})
"""The kernels that the board's cache holds by now."""
_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "waves_per_eu")
_total_s = 0.0
_cpu_s = 0.0


def install() -> None:
    if not why_untested(triton):
        triton.knobs.compilation.listener = _note


def total_s() -> float:
    return _total_s


def _note(*, src: Any, metadata: dict[str, Any], times: Any, cache_hit: bool, **_: Any) -> None:
    """Count a kernel once, by the time that it took when this machine first compiled it."""
    global _total_s, _cpu_s
    record = cache.section("triton") / f"{metadata['hash']}.seconds"
    before, _cpu_s = _cpu_s, sum(os.times()[:4])
    if cache_hit:
        seconds = float(cache.read(record) or 0)
    else:
        # Other work on this machine stretches the wall time, but not the processor's.
        seconds = min(times.total / 1e6, _cpu_s - before)
        cache.write(record, str(seconds).encode())
    # On a card that is not the board's, each kernel is compiled for both.
    kernel = f"{src.hash()} {[metadata.get(name) for name in _OPTIONS]}"
    if kernel not in _compiled:
        _compiled[kernel] = 1
        _total_s += seconds
