"""`rank`: a board's standings, and the user's place in them."""

import math
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from harness.errors import UsageError, nearest, suggest
from harness.leaderboard.client import Client, NoAnswer, RequestRefused
from harness.leaderboard.standings import Position, Ranking, Unranked
from harness.problems import known_problems
from harness.results.rivals import save_rivals
from harness.results.store import scan
from harness.workspace import Workspace


@dataclass(frozen=True)
class GpuRanking:
    ranking: Ranking
    unranked: Unranked | None
    """Where the time that was asked about would stand, or else the user's best benchmark run."""

    def to_json(self) -> dict[str, Any]:
        unranked = self.unranked
        return {
            "gpu": self.ranking.gpu,
            "standings": list(map(asdict, self.ranking.standings)),
            "own": _position_json(self.ranking.own),
            "unranked": unranked and {"name": unranked.name, **_position_json(unranked.position)},
        }


@dataclass(frozen=True)
class RankResult:
    board: str
    gpus: list[GpuRanking] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    obstacle: str | None = None
    """Why the server gave no ranking."""

    @property
    def exit_status(self) -> int:
        return 3 if self.obstacle else 0

    def to_json(self) -> dict[str, Any]:
        gpus = [one.to_json() for one in self.gpus]
        return {"board": self.board, "gpus": gpus, "notes": self.notes, "error": self.obstacle}


def rank(
    board: str,
    *,
    gpu: str | None = None,
    score: float | None = None,
    workspace: str | Path | None = None,
) -> RankResult:
    """Fetch a board's ranking on one GPU, or on each. `score` is a time in µs to place in it."""
    if score is not None and not 0 < score < math.inf:
        raise UsageError(f"the score is a time in µs, above 0, and cannot be {score}.")
    home, notes = Workspace.at(workspace), list[str]()
    try:
        rankings = _fetch(board, gpu, notes)
    except RequestRefused as refusal:
        close = nearest(board, (problem.name for problem in known_problems(home)))
        guess = f" Did you mean '{close}'?" if close and close != board else ""
        raise UsageError(f"the server gives no ranking of {board}: {refusal}.{guess}") from None
    except NoAnswer as error:
        return RankResult(board, obstacle=str(error))
    ledger, gpus = scan(home), []
    for ranking in rankings:
        benchmark = ranking.best_benchmark(ledger)
        asked = Unranked(None, ranking.position_of(score * 1000)) if score else None
        gpus.append(GpuRanking(ranking, asked or benchmark))
        position = ranking.own or (benchmark.position if benchmark else None)
        if ledger.entries:  # Any other folder is no place to leave files in.
            with suppress(OSError):
                save_rivals(home, ranking.rivals(position))
    return RankResult(board, gpus, notes)


def _fetch(board: str, gpu: str | None, notes: list[str]) -> list[Ranking]:
    with ExitStack() as stack:
        try:
            client = stack.enter_context(closing(Client()))
            me = client.user_id(board)
        except UsageError as error:  # Only a board for invited users needs an identity.
            client, me = stack.enter_context(closing(Client(anonymous=True))), None
            notes.append(f"Your own place is not known: {error}")
        gpus = sorted(client.gpus(board))
        if gpu is not None and gpu not in gpus:
            raise UsageError(f"{board} does not run on '{gpu}'. {suggest(gpu, gpus)}")
        wanted = [gpu] if gpu else gpus
        return [Ranking.of(board, name, client.ranking(board, name), me) for name in wanted]


def _position_json(position: Position | None) -> Any:
    if not position:
        return None
    others = {"next": position.next, "first": position.first}
    return {"place": position.place, "score_ns": position.score_ns} | {
        key: other and asdict(other) | {"gap": position.gap_to(other)}
        for key, other in others.items()
    }
