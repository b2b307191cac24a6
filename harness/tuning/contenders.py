"""The ledger's times for each shape and policy, summed up in one pass over the runs."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

from harness.backends import all_backends
from harness.cases import Case, format_spec, shape_of
from harness.errors import UsageError
from harness.findings import Verdict
from harness.results.failures import describe_failure, failed_sources
from harness.results.history import Filter, of_one_timer, require_one_setting
from harness.results.ledger import CaseRecord, Run, StoredPolicy
from harness.results.statistics import Tally
from harness.results.store import Entry, Ledger

_NO_DEFAULT = object()
_REMEMBERED = 10_000


@dataclass(slots=True, eq=False)
class Contender:
    """One policy under one environment, on one shape.

    There may be half a million, so it points to its latest run instead of holding the policy.
    """

    spec: str
    latest: Entry
    times: Tally = field(default_factory=Tally)


Lineup = tuple[Contender, ...]
"""The contenders of one run: one for each shape that it timed."""


class NoPolicies(UsageError):
    """No run of a variant matches."""


class Contenders:
    """All that passed and was timed on one board and device, and in one mode."""

    def __init__(
        self, ledger: Ledger, wanted: Filter, without_policy: Callable[[Run, Entry], None]
    ) -> None:
        """`without_policy` is given each other run, so that the ledger is read only once."""
        self._ledger, self._without_policy = ledger, without_policy
        self._specs: dict[str, str] = {}
        self._hashes: dict[int, tuple[int, StoredPolicy]] = {}
        self.by_shape: dict[str, dict[int, Contender]] = defaultdict(dict)
        """For each shape's spec, its contenders by `policy_key`."""
        self.lineups: dict[tuple[str, Lineup], None] = {}
        """Each distinct lineup after its target's name, oldest first."""
        self.failed: dict[str | None, str] = {}
        """For each source that failed in another run, a sentence that says it is passed over."""
        self._entries = of_one_timer(replace(wanted, verdict=Verdict.PASS).apply(ledger.entries))
        settings = self._add_runs(self._entries)
        if not settings:
            raise NoPolicies(
                wanted.misspelling(ledger.entries)
                or "no passing, timed run matches. `kettle eval` on a GPU and "
                "`kettle submit --mode benchmark` record them."
            )
        require_one_setting(list(settings.values()))
        if not self.lineups:
            raise UsageError(f"no recorded policy can be used. {self.failed.popitem()[1]}")
        [(self.problem, self.device, self.mode)] = settings

    def runs(self) -> Iterator[tuple[Run, Entry]]:
        """Read the runs that have policies once more."""
        for entry in self._entries:
            for run in self._ledger.load([entry], samples=False):
                if any(record.policy for record in run.timed_cases):
                    yield run, entry

    def record_of(self, contender: Contender) -> tuple[Run, Case, StoredPolicy]:
        """Read back a contender's latest run, its shape and its policy."""
        [run] = self._ledger.load([contender.latest], samples=False)
        return next(
            (run, shape_of(record.case), record.policy)
            for record in run.timed_cases
            if record.policy and format_spec(shape_of(record.case)) == contender.spec
        )

    def _add_runs(self, entries: list[Entry]) -> dict[tuple[str, str, str], Entry]:
        """Tally the runs. Return one entry for each board, device and mode that has times."""
        by_id = {entry.id.decode(): entry for entry in entries}
        failures_on = cache(partial(failed_sources, self._ledger))
        settings: dict[tuple[str, str, str], Entry] = {}
        for run in self._ledger.load(entries, samples=False):
            if not (timed := [record for record in run.timed_cases if record.policy]):
                self._without_policy(run, by_id[run.id])
                continue
            settings[run.problem, run.device, run.mode] = entry = by_id[run.id]
            if failure := failures_on(run.device).get(run.sha256):
                reason = describe_failure(failure)
                self.failed[run.sha256] = f"{run.target} is passed over: {reason}"
            else:
                self._add(run, timed, entry)
        return settings

    def _add(self, run: Run, timed: list[CaseRecord], entry: Entry) -> None:
        lineup, env = [], _env_hash(run.env)
        for record in timed:
            assert record.policy and record.mean_ns
            spec, key = self._spec_of(record.case), self._hash_of(record.policy) ^ env
            if not (contender := self.by_shape[spec].get(key)):
                contender = self.by_shape[spec][key] = Contender(spec, entry)
            contender.latest = entry
            contender.times.add(record.mean_ns, record.error_ns or 0)
            lineup.append(contender)
        self.lineups[run.target, tuple(lineup)] = None

    def _hash_of(self, policy: StoredPolicy) -> int:
        """`_policy_hash`, worked out once for a policy that the ledger shares between runs."""
        if id(policy) not in self._hashes:
            if len(self._hashes) > _REMEMBERED:
                self._hashes.clear()
            # The policy is held, so that its id stays its own.
            self._hashes[id(policy)] = _policy_hash(policy), policy
        return self._hashes[id(policy)][0]

    def _spec_of(self, case: Case) -> str:
        """The spec of the case's shape, as one string that all its contenders share."""
        if (text := repr(case)) not in self._specs:
            self._specs[text] = sys.intern(format_spec(shape_of(case)))
        return self._specs[text]


def policy_key(policy: StoredPolicy, env: dict[str, str]) -> int:
    """A 64-bit hash of what was run."""
    return _policy_hash(policy) ^ _env_hash(env)


def _env_hash(env: dict[str, str]) -> int:
    return hash(frozenset(env.items()))


def _policy_hash(policy: StoredPolicy) -> int:
    """Hash the knobs that are not at their default, so that one added since changes nothing."""
    defaults = _defaults(policy.backend)
    stated = [
        pair for pair in policy.knobs.items() if pair[1] != defaults.get(pair[0], _NO_DEFAULT)
    ]
    return hash(repr((policy.backend, policy.template, sorted(stated))))


@cache
def _defaults(name: str) -> dict[str, Any]:
    backend = all_backends().get(name)
    return backend.knobs().model_dump(mode="json") if backend else {}
