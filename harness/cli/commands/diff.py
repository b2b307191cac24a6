from typing import Annotated

import typer

from harness import api
from harness.cases import format_spec, shape_of
from harness.cli.hosts import print_host_uses
from harness.cli.options import (
    TARGET_HELP,
    CaseOption,
    JsonOption,
    OnOption,
    ProblemOption,
    TimeoutOption,
)
from harness.cli.output import print_finding, print_json, print_table, stderr, stdout

_HELP = f"{TARGET_HELP} Or, from the ledger, a name, a source's hash or a run's id."
_WORDS = {True: "same", False: "differs", None: "cannot tell"}


def command(
    first: Annotated[str, typer.Argument(metavar="A", help=_HELP)],
    second: Annotated[str, typer.Argument(metavar="B", help=_HELP)],
    on: OnOption = None,
    specs: CaseOption = None,
    timeout: TimeoutOption = None,
    problem: ProblemOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show per shape what differs in policy, and whether the GPU would do anything different."""
    result = api.diff(
        first, second, cases=specs, problem=problem, timeout=timeout, on=on, notify=stderr.print
    )
    if as_json:
        print_json(result.to_json())
    else:
        for name, finding in result.obstacles:
            print_finding(finding, name)
        rows = [
            (
                format_spec(shape_of(one.case)),
                _WORDS[one.same_code],
                one.policy,
                [*one.code, *one.figures],
            )
            for one in result.cases
        ]
        if rows:
            print_table(["shape", "code", "policy", "what differs on the GPU"], rows)
        if result.env:
            stdout.print(f"env: {', '.join(result.env)}")
    print_host_uses(result.hosts)
    raise typer.Exit(result.exit_status)
