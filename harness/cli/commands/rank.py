from typing import Annotated

import typer

from harness.api.ranking import GpuRanking, rank
from harness.cli.options import JsonOption
from harness.cli.output import microseconds, print_json, print_prose, print_table, stderr, stdout
from harness.leaderboard.standings import Position, Standing

_NEIGHBOURS = 2


def command(
    board: Annotated[str, typer.Argument(metavar="BOARD", help="The board's name.")],
    gpu: Annotated[
        str | None, typer.Option(metavar="G", help="Only this GPU. By default, each.")
    ] = None,
    score: Annotated[
        float | None, typer.Option(metavar="MICROSECONDS", help="Say where this time would rank.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="List this many from the top.")] = 10,
    as_json: JsonOption = False,
) -> None:
    """Show a board's ranking, your place, and the gaps to the next place and to the first."""
    result = rank(board, gpu=gpu, score=score)
    if result.obstacle:
        stderr.print(f"error: {result.obstacle}")
    if as_json:
        print_json(result.to_json())
    else:
        for one in result.gpus:
            _print_ranking(one, top)
            stdout.print()
        for note in result.notes:
            print_prose(note)
    raise typer.Exit(result.exit_status)


def _print_ranking(found: GpuRanking, top: int) -> None:
    ranking, standings = found.ranking, found.ranking.standings
    count = f"{len(standings) or 'no'} {'entry' if len(standings) == 1 else 'entries'}"
    stdout.print(f"{ranking.board} on {ranking.gpu}: {count}")
    own = [index for index, one in enumerate(standings) if one.is_own]
    rows: list[list[str]] = []
    for index, one in enumerate(standings):
        if index < top or any(abs(index - mine) <= _NEIGHBOURS for mine in own):
            name = f"{one.user} (you)" if one.is_own else one.user
            rows.append([str(one.place), name, microseconds(one.score_ns), one.date])
        elif rows[-1][0]:
            rows.append(["", "...", "", ""])
    if rows:
        print_table(["place", "user", "score µs", "date"], rows)
    if position := ranking.own:
        time = microseconds(position.score_ns)
        print_prose(f"You are in place {position.place}, with {time} µs.{_gaps(position)}")
    if unranked := found.unranked:
        position, time = unranked.position, f"{microseconds(unranked.position.score_ns)} µs"
        subject = f"The benchmark run of {unranked.name}, {time}," if unranked.name else time
        print_prose(f"{subject} would take place {position.place}.{_gaps(position)}")


def _gaps(position: Position) -> str:
    def gap(other: Standing) -> str:
        less = microseconds(position.score_ns - other.score_ns)
        return f" Place {other.place} takes {less} µs less ({position.gap_to(other):.1%})."

    ahead = {one.place: one for one in (position.next, position.first) if one}
    return "".join(map(gap, ahead.values()))
