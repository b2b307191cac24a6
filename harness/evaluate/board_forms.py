"""What a board passes to a submission, and what it wants back."""

from harness.cases import Case
from harness.errors import UsageError
from harness.evaluate.hosts.base import Host, HostLost
from harness.evaluate.session import CallFailed, Session
from harness.forms import Form
from harness.problems.base import Problem


def forms_of(
    problem: Problem, cases: list[Case], host: Host, with_results: bool = True
) -> list[tuple[Form, Form]]:
    """Return the form of each case's inputs and output, as the board's own code makes them."""
    if problem.rules.unsupported:
        raise UsageError(f"Kettle cannot run this board: {problem.rules.unsupported}.")
    try:
        found = host.run(forms_here, problem, cases, with_results)
    except HostLost as error:
        found = str(error)
    if isinstance(found, str):
        raise UsageError(f"The board's inputs cannot be made: {found}")
    return found


def forms_here(
    problem: Problem, cases: list[Case], with_results: bool
) -> list[tuple[Form, Form]] | str:
    """Return the forms, or else why this machine cannot make them."""
    with Session(problem, problem.gpus[0], device="cpu") as session:
        try:
            return [session.judge.forms(case, with_results) for case in cases]
        except CallFailed as failure:
            return str(failure)
