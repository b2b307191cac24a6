from harness.cli.evaluation import announce, chosen_cases, conclude, progress_display
from harness.cli.options import CaseOption, JsonOption, ProblemOption, TargetArgument, TimeoutOption
from harness.evaluate.run import evaluate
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
    record_evaluation(workspace, target, evaluation)
    raise ending
