from types import SimpleNamespace

import pytest

from harness import trace
from harness.emulate.checks import sampling


@pytest.mark.parametrize(
    ("user_s", "system_s", "ended", "falls_back"),
    [(1, 3, 10, False), (4, 0, 10, True), (1, 300, 900, True), (2, 0, 1, False)],
)
def test_first_touches_of_memory_count_only_once(monkeypatch, user_s, system_s, ended, falls_back):
    clock = SimpleNamespace(user=0, system=0)
    monkeypatch.setattr(trace, "current", trace.Trace())
    monkeypatch.setattr(sampling, "os", SimpleNamespace(times=lambda: clock))
    monkeypatch.setattr(
        sampling, "time", SimpleNamespace(process_time=lambda: clock.user + clock.system)
    )
    pace = sampling.Pace("kernel", (1000, 1, 1), "block")
    clock.user, clock.system = user_s, system_s
    pace.count(ended)
    assert pace.falls_back(ended) == falls_back
