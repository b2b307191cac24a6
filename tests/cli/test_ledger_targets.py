from functools import partial
from pathlib import Path

import pytest

from harness.evaluate import evaluation
from harness.evaluate.records import CaseResult, Evaluation
from harness.evaluate.upload_rules import check_upload
from harness.files import content_hash
from harness.results.ledger import Run, append
from harness.results.recorded_targets import current_or_recorded
from harness.results.same_code import launch_digests
from harness.trace import Launch
from harness.workspace import Workspace
from tests.in_process import run_command

HEAD = b"#!POPCORN leaderboard amd-mxfp4-mm\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return partial(run_command, capsys)


def record(name, source):
    run = Run(
        command="import", target=name, sha256=source and content_hash(source),
        problem="amd-mxfp4-mm", device="MI355X", mode="benchmark", verdict="pass",
    )  # fmt: skip
    append(Workspace(), run, source)
    return run


def test_a_name_a_hash_and_a_runs_id_all_lead_to_the_stored_source(run):
    stored = record("gone", b"# no directive")
    for text in ("gone", stored.sha256[:6], stored.id[:8]):
        found = current_or_recorded(text, Workspace())
        assert (found.source, found.problem.name, found.gpu) == (
            b"# no directive",
            "amd-mxfp4-mm",
            "MI355X",
        )
    record("gone", b"# a later one"), record("bare", None)
    assert stored.sha256[:12] in run("diff", "gone", stored.id).stderr
    assert "holds no source" in run("diff", "bare", stored.id).stderr
    assert "no variant 'other'" in run("diff", "other", stored.id).stderr


def test_check_takes_several_files_and_tells_the_ledger_their_launches(run, monkeypatch):
    checked = []

    def check(target, *_):
        checked.append(target.name)
        traced = CaseResult(target.problem.tests[0], launches=[Launch("aiter", "gemm")])
        return Evaluation(None, check_upload(target), [traced])

    monkeypatch.setattr(evaluation, "check", check)
    Path("old").mkdir()
    Path("good.py").write_bytes(HEAD)
    Path("old/bad.py").write_bytes(HEAD + b"\n# upstream\n")
    assert (run("check", "good.py", "absent.py").status, checked) == (2, [])
    record("good", HEAD)
    result = run("check", "old/bad.py", "good.py", "--json")
    bad, good = result.json["targets"]
    assert (result.status, result.json["verdict"], good["verdict"]) == (1, "fail", "pass")
    assert (bad["findings"][0]["file"], bad["findings"][0]["line"]) == ("old/bad.py", 3)
    assert launch_digests(Workspace(), good["sha256"])
    assert not launch_digests(Workspace(), bad["sha256"])
    assert run("check", "good.py", "old/bad.py").status == 1
