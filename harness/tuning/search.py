"""One space's search: its stored trials, and the next candidate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from harness.errors import UsageError
from harness.files import content_hash
from harness.tuning.proposals import Proposer
from harness.tuning.space import Point, Space
from harness.tuning.storage import Database
from harness.tuning.study import Result, Status, Study


@dataclass(eq=False)
class Candidate:
    search: "Search"
    point: Point
    source: bytes
    trial_id: int
    code: str | None = None

    def finish(self, status: Status, time_ns: float | None = None, reason: str = "") -> None:
        result = Result(status, time_ns, self.code, reason)
        self.search.study.finish(self.trial_id, self.point, result)
        self.search.pending.remove(self)


class Search:
    def __init__(
        self, space: Space, database: Database, device: str, is_local: bool, seed: int | None
    ) -> None:
        self.space = space
        identity = {
            "source": content_hash(space.source(space.start)),
            "device": device,
            "local": is_local,
            "cases": space.cases,
        }
        if is_local:  # Trials that another timer took would not be comparable.
            identity["timer"] = space.tunable.problem.rules.timer.name
        self.study = Study(database, identity, space.axes)
        # A resumed search must not draw the same numbers again.
        self.seed = None if seed is None else (seed + self.study.trials) % 2**32
        self._proposer = Proposer(space.axes, space.start, self.seed, explores=is_local)
        self._is_valid = cache(space.is_valid)
        self.pending: list[Candidate] = []
        self.reported: Mapping[Point, float] = {}
        """Times from the leaderboard, infinite for a failure."""
        self.exhausted = False

    def timed(self) -> list[tuple[Point, float]]:
        """The points that have a time, each with it, fastest first."""
        found = [(p, result.time_ns) for p, result in self.study.finished.items() if result.time_ns]
        return sorted(found, key=lambda pair: pair[1])

    def next_candidate(self, hints: Sequence[Point] = ()) -> Candidate | None:
        """Propose a point and claim it.

        Return None if that came to nothing: `exhausted` then says whether to ask again.
        """
        point = self._proposer.propose(self._evidence(), self.is_open, hints)
        self.exhausted = point is None
        return None if point is None else self.claim(point)

    def claim(self, point: Point) -> Candidate | None:
        """Reserve a point for this process. Return None if it is taken or has no source."""
        if point in self.study.finished or (trial_id := self.study.claim(point)) is None:
            return None
        candidate = Candidate(self, point, b"", trial_id)
        self.pending.append(candidate)
        try:
            candidate.source = self.space.source(point)
        except UsageError as error:
            candidate.finish(Status.REJECTED, reason=str(error))
            return None
        return candidate

    def is_repeat(self, code: str | None) -> bool:
        """Whether another candidate with this code has been tried, or is being tried."""
        tried = (r.code for r in self.study.finished.values() if r.status != Status.DUPLICATE)
        return code is not None and code in {*tried, *(other.code for other in self.pending)}

    def release(self) -> None:
        while self.pending:
            self.study.release(self.pending.pop().trial_id)
        self.study.refresh()

    def borrowed(self, other: "Search") -> list[Point]:
        """The other search's fastest point, as far as this space has its values."""
        if not (theirs := other.timed()):
            return []
        values = dict(zip(other.space.axes, theirs[0][0], strict=True))
        ours = next((point for point, _ in self.timed()), self.space.start)
        axes = zip(self.space.axes.items(), ours, strict=True)
        return [tuple(values[k] if values.get(k, ()) in axis else own for (k, axis), own in axes)]

    def is_open(self, point: Point) -> bool:
        known = (self.study.finished, self.study.claimed, self.reported)
        return not any(point in points for points in known) and self._is_valid(point)

    def _evidence(self) -> dict[Point, float]:
        finished = self.study.finished
        times = dict(self.timed()) | dict(self.reported)
        bad = (Status.REJECTED, Status.FAILED)
        times = {point: math.inf for point in finished if finished[point].status in bad} | times
        by_code = {finished[p].code: time for p, time in times.items() if p in finished}
        twins = {
            point: by_code[result.code]
            for point, result in finished.items()
            if result.status == Status.DUPLICATE and result.code in by_code
        }
        return twins | times
