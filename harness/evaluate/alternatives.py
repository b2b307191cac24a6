"""Judge a case in the other ways that the board's GPU may run it.

Another autotune config may win there, and a kernel's programs may run in another order. Only what a
call's trace gives cause for is tried, so most files cost nothing here.
"""

import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from harness.emulate.checks.faults import RACE, UNSET_READ_USED
from harness.evaluate.codes import TOO_LARGE
from harness.findings import FailKind, Finding, Place, Severity, Verdict, fail_kind, verdict_of
from harness.trace import Alternative, Order, Suspect, Trace

Attempt = Callable[[Iterable[Alternative], list[Trace]], list[Finding]]
"""Imports the file afresh and judges a call with each alternative, up to the first that is wrong.
It adds each call's trace to the list, and returns the findings."""

_MOST_RACES = 3
_MOST_COMBINATIONS = 32
_CONFIGS_S = 600
"""Of kernels' CPU time, for the autotune configs that one case has yet to try."""
_HOW = {
    Order.LATE: "With each access as late as its ordering allows",
    Order.REVERSED: "With the programs in reverse order",
    Order.INTERLEAVED: "With the programs shuffled and taking turns",
    Order.OVERTAKING: "With later tickets overtaking earlier ones",
    Order.FORWARD: "In the call after one with the programs in another order",
}
_WITH_LEFTOVERS = "When `torch.empty` gives back integers as the last call left them, as a GPU does"


def faults(traces: list[Trace], attempt: Attempt, smaller: Attempt | None = None) -> list[Finding]:
    """Return what goes wrong first, given the traces of a case's calls, which were right.

    `smaller` judges calls on a smaller case, which can clear this one's suspects but not fail it.
    """
    gaps = [] if smaller and _clears(traces, smaller) else _in_other_orders({}, traces, attempt)
    untried, latest = _untried(traces), traces
    for turn, configs in enumerate(untried):
        if verdict_of(gaps) == Verdict.FAIL:
            break
        if too_slow := _too_slow(len(untried) - turn, latest):
            return [*gaps, too_slow]
        latest = []
        found = _with_configs(configs, attempt, latest)
        winners = "; ".join(f"{search}: {config}" for search, config in configs.items())
        proviso = f"That is if autotuning picks, for {winners}."
        gaps += [replace(one, message=f"{one.message} {proviso}", by_luck=True) for one in found]
    return gaps


def explained(
    findings: list[Finding], traces: list[Trace], attempt: Attempt | None
) -> list[Finding]:
    """Return a failed call's findings, with the races and refused launches that may lie behind.

    A CPU runs threads one after another, where a GPU's keep pace. A call that is right
    with its threads in step is therefore right by luck, and one that is not has another mistake.
    """
    if fail_kind(findings) != FailKind.WRONG:
        return findings
    causes = [refusal for seen in traces for refusal in seen.refusals]
    causes += _suspects(traces, atomic=False)
    if attempt and any(one.can_keep_pace for seen in traces for one in seen.suspects):
        tried: list[Trace] = []
        in_step = attempt([Alternative(Order.IN_STEP)], tried)
        if verdict_of(in_step) == Verdict.PASS or fail_kind(in_step) == FailKind.LUCK:
            findings = [replace(one, by_luck=one.severity == Severity.ERROR) for one in findings]
            causes += [] if _races(traces) else _likeliest_causes(traces + tried)
    return list(dict.fromkeys([*findings, *causes]))


def _clears(traces: list[Trace], smaller: Attempt) -> bool:
    """Whether a smaller case has the same code and all the same suspects, and is always right."""

    def code_and_suspects(of: list[Trace]) -> set[object]:
        launches = [launch for seen in of for launch in seen.launches]
        code = {(x.name, x.compiled and x.compiled.code_hash, x.block, x.cluster) for x in launches}
        return code | {(x.lines, x.atomic) for seen in of for x in seen.suspects}

    its_own: list[Trace] = []
    if not any(seen.suspects for seen in traces) or _obstacles(smaller([Alternative()], its_own)):
        return False
    is_alike = code_and_suspects(traces) <= code_and_suspects(its_own)
    return is_alike and not _in_other_orders({}, its_own, smaller)


def _untried(traces: list[Trace]) -> list[dict[str, str]]:
    """Return the other sets of winners: all, or if those are many, one kernel at a time."""
    kernels: dict[str, dict[str, list[str]]] = {}
    for seen in traces:
        for kernel, searches in seen.untried_configs.items():
            kernels.setdefault(kernel, {}).update(searches)
    choices = [_winners(searches) for searches in kernels.values()]
    if math.prod(len(each) + 1 for each in choices) > _MOST_COMBINATIONS:
        return [winners for each in choices for winners in each]
    combinations = itertools.product(*([{}, *each] for each in choices))
    return [dict(ChainMap(*combination)) for combination in combinations][1:]


def _winners(searches: dict[str, list[str]]) -> list[dict[str, str]]:
    """Let each config of one kernel win once. It has a search for each key that it is given."""
    return [
        {name: configs[turn] for name, configs in searches.items() if turn < len(configs)}
        for turn in range(max(map(len, searches.values())))
    ]


def _too_slow(count: int, traces: list[Trace]) -> Finding | None:
    """Return a finding if that many more calls like these would pass the limit."""
    needs_s = count * max((seen.emulated_s for seen in traces), default=0)
    if needs_s <= _CONFIGS_S:
        return None
    return TOO_LARGE(
        f"autotuning's other choices ({count}) did not run, as they would take about"
        f" {needs_s:,.0f} s on this CPU. Pin one config to have this case checked."
    )


def _with_configs(configs: dict[str, str], attempt: Attempt, traces: list[Trace]) -> list[Finding]:
    def calls() -> Iterator[Alternative]:
        yield Alternative(configs=configs)
        # A trial may have left behind what the winner should have written.
        if any(seen.ran_trials for seen in traces):
            yield Alternative(configs=configs)

    return _obstacles(attempt(calls(), traces)) or _in_other_orders(configs, traces, attempt)


def _in_other_orders(
    configs: dict[str, str], traces: list[Trace], attempt: Attempt
) -> list[Finding]:
    if not any(seen.suspects for seen in traces):
        return []
    races = _races(traces)
    ways = [Alternative(x, configs, held_back=_first(races)) for x in (Order.LATE, Order.REVERSED)]
    if _suspects(traces, atomic=True):
        # Where tickets share out the work, reversing the programs leaves it in the same order.
        ways += [Alternative(x, configs) for x in (Order.OVERTAKING, Order.INTERLEAVED)]
    if any(seen.unset_integers for seen in traces):
        ways.append(Alternative(Order.INTERLEAVED, configs, leftovers=True))
    # The last call is for what the others leave behind, such as a counter that was not reset.
    ways.append(Alternative(Order.FORWARD, configs))
    tried: list[Trace] = []
    found = _obstacles(attempt(_with_second_looks(ways, races, tried), tried))
    if verdict_of(found) != Verdict.FAIL:
        return found
    errors = [one for one in found if one.severity == Severity.ERROR]
    symptom = replace(min(errors, key=lambda one: one.code == RACE.name), by_luck=True)
    way = ways[max(len(tried), 1) - 1]
    if way.leftovers:
        return [UNSET_READ_USED(f"{_WITH_LEFTOVERS}: {symptom.message}", *symptom.places)]
    message = f"{_HOW[way.order]}: {symptom.message}"
    return [*_likeliest_causes(traces + tried), replace(symptom, message=message)]


def _with_second_looks(
    ways: list[Alternative], races: list[Suspect], tried: list[Trace]
) -> Iterator[Alternative]:
    """Yield each way. One that brings out a new race is added again, with late writes."""
    known = {race.lines for race in races}
    for turn, way in enumerate(ways, 1):
        yield way
        new = [x for x in _races(tried[-1:]) if x.can_keep_pace and x.lines not in known]
        if new and not way.is_late and way.order is not Order.LATE:
            known |= {race.lines for race in new}
            ways.insert(turn, replace(way, is_late=True))


def _races(traces: list[Trace]) -> list[Suspect]:
    return [one for seen in traces for one in seen.suspects if not one.atomic]


def _first(races: list[Suspect]) -> frozenset[Place]:
    """Return the lines of the accesses that came first, which each finding names second."""
    return frozenset(place for race in races for place in race.finding.places[1:])


def _likeliest_causes(traces: list[Trace]) -> list[Finding]:
    return _suspects(traces, atomic=False) or _suspects(traces, atomic=True)


def _suspects(traces: list[Trace], atomic: bool) -> list[Finding]:
    by_lines: dict[str, Finding] = {}
    for suspect in (one for seen in traces for one in seen.suspects if one.atomic == atomic):
        by_lines.setdefault(suspect.lines, suspect.finding)
    return list(by_lines.values())[:_MOST_RACES]


def _obstacles(findings: list[Finding]) -> list[Finding]:
    return [found for found in findings if found.severity.verdict != Verdict.PASS]
