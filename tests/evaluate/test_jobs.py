import math
from collections.abc import Callable
from pathlib import PureWindowsPath

import pytest
from pydantic import ValidationError

from harness.evaluate.codes import MISMATCH
from harness.evaluate.jobs import Job, dumps, loads
from harness.evaluate.records import CaseResult
from harness.evaluate.stages import Stage, plan
from harness.findings import Place
from harness.targets import Target
from tests.boards import make_board


def job(
    target: Target, stages: list[Stage], ask: Callable[[bytes, Place], str] | None = None
) -> CaseResult:
    message = ask(target.source, Place(target.path.name, 1))
    findings = [MISMATCH(message, Place("a.py", 2))]
    return CaseResult(stages[0].cases[0], findings, max_error=math.inf)


def through_json(value):
    return loads(dumps({"value": value}))["value"]


def test_a_job_gives_the_same_result_after_its_trip_as_at_home(tmp_path):
    board = make_board(tmp_path / "board", rules={"batch": 7})
    target = Target("k", PureWindowsPath(r"C:\w\k.py"), b"\xff\r\n", board, "H100")
    sent = Job.of(job, target, plan(board, None), ask=lambda data, place: f"{data} {place} \udcff")

    def call_home(name, is_answered, *arguments):
        assert is_answered
        return sent.call_back(name, through_json(arguments))

    arrived = Job.from_data(through_json(sent.to_data()), tmp_path / "host", call_home)
    result = sent.read_result(through_json(arrived.function(**arrived.arguments)))
    assert result == job(**sent.arguments)
    problem = arrived.arguments["target"].problem
    assert (problem.rules, problem.tests) == (board.rules, board.tests)
    assert problem.files["reference.py"].is_relative_to(tmp_path / "host")
    assert problem.files["reference.py"].read_bytes() == board.files["reference.py"].read_bytes()


def test_a_hosts_answer_is_only_read_as_the_declared_type():
    with pytest.raises(ValidationError):
        Job.of(job).read_result(["dataclass", "pathlib:Path", ["dict", []]])
