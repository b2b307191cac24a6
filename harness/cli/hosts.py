"""How commands tell what they had of remote hosts."""

from collections.abc import Sequence

from harness.cli.output import stderr
from harness.durations import format_duration
from harness.evaluate.hosts.base import HostUse


def print_host_uses(uses: Sequence[HostUse]) -> None:
    told = set()
    for use in uses:
        own = ", ".join(
            f"{name} {use.versions[name]}" if name in use.versions else f"no {name}"
            for name in use.boards_versions
        )
        if own and own not in told:
            told.add(own)
            boards = ", ".join(map(" ".join, use.boards_versions.items()))
            stderr.print(f"{use.label} has {own}. The board has {boards}.")
    for use in uses:
        warm = f" It stays warm for {format_duration(use.warm_s)}, or until `kettle hosts stop`."
        held = f"Held {use.label} for {format_duration(use.held_s)}."
        stderr.print(held + warm if use.warm_s else held)
