"""What a board passes to a submission, and what it wants back."""

from harness.evaluate.session import CallFailed, Session
from harness.problems.base import Problem


def describe(problem: Problem) -> str:
    """Say the inputs and the output of the first case, as the board's own code makes them."""
    if problem.rules.unsupported:
        return f"Kettle cannot run this board: {problem.rules.unsupported}."
    with Session(problem, problem.gpus[0], device="cpu") as session:
        try:
            inputs, output = session.judge.forms(problem.cases[0])
        except CallFailed as failure:
            return f"The inputs cannot be made on this machine: {failure}"
    return f"data: {inputs}\noutput: {output}"
