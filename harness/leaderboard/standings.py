"""A board's ranking on one GPU, and where the user stands in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from harness.findings import Verdict
from harness.leaderboard.answer import plain_text
from harness.leaderboard.public import RankedEntry
from harness.results.failures import failed_sources
from harness.results.history import ranking
from harness.results.rivals import Rival, Rivals
from harness.results.store import Ledger, having


@dataclass(frozen=True)
class Standing:
    place: int
    """Equal scores share one."""
    user: str
    score_ns: float
    date: str
    is_own: bool


@dataclass(frozen=True)
class Position:
    """Where a score stands among the other users' scores."""

    score_ns: float
    place: int
    next: Standing | None
    """The nearest entry that is faster. None in first place."""
    first: Standing | None

    def gap_to(self, other: Standing) -> float:
        """Return the share of this time that must go, to draw level with the other."""
        return 1 - other.score_ns / self.score_ns


@dataclass(frozen=True)
class Unranked:
    """A time that the ranking does not hold."""

    name: str | None
    """The file that earned it, or None for a time that the user only asks about."""
    position: Position


@dataclass(frozen=True)
class Ranking:
    board: str
    gpu: str
    standings: list[Standing]

    @classmethod
    def of(cls, board: str, gpu: str, entries: Sequence[RankedEntry], me: str | None) -> "Ranking":
        standings = [
            Standing(
                entry.rank,
                plain_text(entry.user_name or "(no name)"),
                entry.submission_score * 1e9,
                f"{entry.submission_time:%Y-%m-%d}",
                entry.user_id == me,
            )
            for entry in sorted(entries, key=lambda entry: (entry.rank, entry.submission_id))
        ]
        return cls(board, gpu, standings)

    @property
    def own(self) -> Position | None:
        mine = next((one for one in self.standings if one.is_own), None)
        return self.position_of(mine.score_ns) if mine else None

    def position_of(self, score_ns: float) -> Position:
        # The server's seconds and the ledger's nanoseconds differ in their last bits.
        limit = score_ns * (1 - 1e-12)
        ahead = [one for one in self.standings if not one.is_own and one.score_ns < limit]
        return Position(score_ns, len(ahead) + 1, *(ahead[-1], ahead[0]) if ahead else (None, None))

    def best_benchmark(self, ledger: Ledger) -> Unranked | None:
        """Return the user's best benchmark run on this GPU, if it beats their ranked score."""
        entries = ranking(having(ledger.entries, "problem", self.board), ledger.entries)
        for key, value in (("device", self.gpu), ("mode", "benchmark"), ("verdict", Verdict.PASS)):
            entries = having(entries, key, value)
        failed = failed_sources(ledger, self.gpu) if entries else {}
        runs = (run for run, _ in ledger.summaries(entries) if run.sha256 not in failed)
        best = min(((run.score_ns, run.target) for run in runs if run.score_ns), default=None)
        if not best or (self.own and self.own.score_ns <= best[0]):
            return None
        return Unranked(best[1], self.position_of(best[0]))

    def rivals(self, position: Position | None) -> Rivals:
        """Return the scores to beat from this position, for the report."""
        marked = dict.fromkeys([*self.standings[:1], position and position.next])
        lines = [Rival(one.place, one.score_ns) for one in marked if one]
        return Rivals(self.board, self.gpu, datetime.now(UTC), lines)
