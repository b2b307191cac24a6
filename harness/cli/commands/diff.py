from typing import Annotated

import typer

from harness.cases import format_spec, shape_of
from harness.cli.evaluation import chosen_cases
from harness.cli.options import TARGET_HELP, CaseOption, JsonOption, ProblemOption, TimeoutOption
from harness.cli.output import print_finding, print_json, print_table, stdout
from harness.errors import UsageError
from harness.evaluate.difference import difference, env_changes
from harness.evaluate.evaluation import trace_side_by_side
from harness.findings import Verdict
from harness.targets import resolve_target
from harness.workspace import Workspace

_WORDS = {True: "same", False: "differs", None: "cannot tell"}


def command(
    first: Annotated[str, typer.Argument(metavar="A", help=TARGET_HELP)],
    second: Annotated[str, typer.Argument(metavar="B", help=TARGET_HELP)],
    specs: CaseOption = None,
    timeout: TimeoutOption = None,
    problem: ProblemOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show per shape what differs in policy, and whether the GPU would do anything different."""
    a, b = (resolve_target(name, Workspace(), problem) for name in (first, second))
    if a.problem.address != b.problem.address:
        raise UsageError(f"{first} is for {a.problem.name} and {second} for {b.problem.name}.")
    pairs = trace_side_by_side(a, b, chosen_cases(a.problem, specs), timeout)
    variants = (a.variant, b.variant) if a.variant and b.variant else None
    found = [difference(x, y, variants) for x, y in pairs]
    env = env_changes(*pairs[-1])
    if as_json:
        cases = [
            {
                "spec": format_spec(d.case),
                "same_code": d.same_code,
                "policy": d.policy,
                "code": d.code,
            }
            for d in found
        ]
        print_json({"cases": cases, "env": env})
    else:
        for target, results in zip((a, b), zip(*pairs, strict=True), strict=True):
            for finding in dict.fromkeys(f for result in results for f in result.findings):
                if finding.severity.verdict != Verdict.PASS:
                    print_finding(finding, target.name)
        rows = [
            (
                format_spec(shape_of(d.case)),
                _WORDS[d.same_code],
                "\n".join(d.policy),
                "\n".join(d.code),
            )
            for d in found
        ]
        print_table(["shape", "code", "policy", "what differs on the GPU"], rows)
        if env:
            stdout.print(f"env: {', '.join(env)}")
    if any(d.same_code is None for d in found):
        raise typer.Exit(Verdict.UNCHECKED.exit_status)
