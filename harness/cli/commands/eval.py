from harness.cli.evaluation import announce, chosen_cases, conclude, progress_display
from harness.cli.options import CaseOption, JsonOption, ProblemOption, TargetArgument, TimeoutOption
from harness.cli.output import stderr
from harness.errors import UsageError
from harness.evaluate.evaluation import evaluate
from harness.results.ledger import record_evaluation
from harness.targets import resolve_target
from harness.workspace import Workspace


def command(
    name: TargetArgument,
    specs: CaseOption = None,
    timeout: TimeoutOption = None,
    problem: ProblemOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a submission, run every case against the reference, and time it on a GPU."""
    workspace = Workspace()
    target = resolve_target(name, workspace, problem)
    cases = chosen_cases(target.problem, specs)
    announce(target, as_json)
    with progress_display() as progress:
        evaluation = evaluate(target, cases, timeout, progress)
    ending = conclude(target, evaluation, as_json, ran=True)
    try:
        record_evaluation(workspace, target, evaluation)
    except (OSError, UsageError) as error:  # the verdict stands
        stderr.print(f"warning: the run was not recorded: {error}")
    raise ending
