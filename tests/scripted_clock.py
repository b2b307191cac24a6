"""Run the real timing loop on a CPU, with a clock that reads from a list."""

from contextlib import nullcontext

from harness.evaluate.session import Session

_CLOCK = """
import itertools, sys

timing = sys.modules["harness.evaluate.runner.timing"]
readings, samples = itertools.cycle({readings}), []

def read(kernel, batch, flush, flush_gib):
    samples.append(flush_gib)
    is_late = flush_gib < {host_gib}
    return list(map(kernel, batch)), timing.Reading(next(readings), 0, is_late)

timing._by_events = read
"""


def scripted_clock(readings, host_gib=0):
    """Return lines for a submission. Its host takes as long as a flush of `host_gib`."""
    return _CLOCK.format(readings=readings, host_gib=host_gib)


class PretendingToTime(Session):
    def verify(self, *arguments, **options):
        result = super().verify(*arguments, **options)
        result.emulated = False
        return result

    def _prepare_timing(self, paths):
        for path in paths:
            assert not self.load(path).raised

    def _measuring(self, paths):
        return nullcontext(self._prepare_timing(paths))
