"""`compare` and `tune` as a script calls them."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from harness.api.comparing import compare
from harness.api.tuning import tune
from harness.errors import UsageError
from tests.fake_gpu import FakeGpu, write_template
from tests.in_process import run_command

KNOBS = {"block": {"default": 1, "range": [2, 3, 4]}, "warps": 1}
WIDE = "rows: 64; columns: 8192"


@pytest.fixture
def work(tmp_path, monkeypatch):
    """A workspace that is not the current folder, on a fake GPU."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    FakeGpu(tmp_path / "trials.log").install(monkeypatch.setattr)
    (folder := tmp_path / "work").mkdir()
    write_template(folder, "dict(code=block, ns=1000 / block)", KNOBS)
    return folder


def test_a_script_tunes_from_a_thread_and_compares_in_silence(work, capsys, monkeypatch):
    with ThreadPoolExecutor() as threads:
        tuned = threads.submit(tune, "start", cases=[WIDE], budget=60, workspace=work).result()
    assert (tuned.variants, tuned.exit_status) == ([work / "variants" / "start-tuned.yaml"], 0)
    timed = compare(tuned.variants[0], "start", cases=[WIDE], workspace=work)
    assert timed.comparisons[0].geomean.ratio.value == pytest.approx(4, rel=0.01)
    assert (timed.live, timed.exit_status) == (True, 1)
    recorded = compare("start", "start-tuned", ledger=True, workspace=work)
    assert capsys.readouterr() == ("", "")
    assert {path.name for path in work.parent.iterdir()} == {"work", "trials.log"}
    assert json.loads(json.dumps(tuned.to_json()))["searches"][0]["trials"] == {"timed": 4}
    monkeypatch.chdir(work)
    printed = run_command(capsys, "compare", "start", "start-tuned", "--ledger", "--json")
    assert (printed.json, printed.status) == (recorded.to_json(), recorded.exit_status)


def test_stop_ends_a_search_and_progress_hears_of_it(work):
    stop, heard = Event(), []
    stop.set()
    result = tune("start", workspace=work, stop=stop, progress=heard.append)
    assert (result.effort.candidates, result.variants) == (0, [])
    assert "starts at 1.00 µs" in heard[0]


@pytest.mark.parametrize(
    ("function", "targets", "options", "message"),
    [
        (compare, ["start"], {}, "at least one more"),
        (compare, ["start"] * 2, {"runs": 1}, "runs must be a whole number from 3 to 100"),
        (compare, ["start"] * 2, {"mode": "benchmrk"}, "Did you mean 'benchmark'"),
        (compare, ["start"] * 2, {"timeout": 0}, "timeout must be"),
        (tune, ["start"], {"batch": 0}, "batch must be"),
        (tune, ["start"], {"trials": 2.5}, "trials must be"),
        (tune, ["start"], {"budget": 0}, "is not a time"),
        (tune, ["start"], {"cases": ["rows: 31337"]}, "lacks columns"),
        (tune, ["postgresql://me:hunter2@db/x"], {}, "It is not shown"),
    ],
)
def test_bad_input_is_a_usage_error(work, function, targets, options, message):
    with pytest.raises(UsageError, match=message):
        function(*targets, workspace=work, **options)
