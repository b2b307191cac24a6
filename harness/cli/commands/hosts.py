from dataclasses import asdict
from typing import Annotated

import typer

from harness.cli.options import JsonOption
from harness.cli.output import print_json, print_table, stdout
from harness.durations import format_duration
from harness.errors import UsageError, suggest
from harness.evaluate.hosts import keepers


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[stop [HOST...]]", help="End these hosts now, or all of them."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the hosts that are running, or stop them."""
    action, *labels = words or ["list"]
    if action not in ("list", "stop") or (action == "list" and labels):
        raise UsageError("write `kettle hosts`, or `kettle hosts stop [HOST...]`.")
    hosts = keepers.running()
    known = {name for host in hosts for name in host.names}
    for label in set(labels) - known:
        raise UsageError(f"no host '{label}' is running. {suggest(label, known)}")
    if action == "stop":
        hosts = keepers.stop(labels)
    if as_json:
        print_json({"stopped" if action == "stop" else "hosts": list(map(asdict, hosts))})
    elif not hosts:
        stdout.print("No host is running.")
    elif action == "stop":
        for host in hosts:
            stdout.print(f"Stopped {host.label}, after {format_duration(host.up_s)}.")
    else:
        rows = [(host.label, format_duration(host.up_s), _state(host)) for host in hosts]
        print_table(["host", "running for", "state"], rows)


def _state(host: keepers.WarmHost) -> str:
    if host.is_ending:
        return "ending"
    if host.idle_left_s is None:
        return "in use" if host.commands == 1 else f"in use by {host.commands} commands"
    return f"idle, ends in {format_duration(host.idle_left_s)}"
