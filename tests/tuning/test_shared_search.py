"""Real processes and real databases, on the fake GPU."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.api.tuning import NOTHING_WRITTEN
from tests.fake_gpu import HELD_AT, write_template
from tests.paths import ROOT

KNOBS = {name: {"default": 1, "range": [1, 2, 3, 4]} for name in ("block", "warps")}
START = "(1, 1)"
SEARCH = [
    "tune",
    "start",
    "--trials",
    "99",
    "--jobs",
    "1",
    "--case",
    "rows: 64; columns: 8192",
    "--json",
]


@pytest.fixture
def launch(gpu, tmp_path):
    # A knob that changes nothing keeps one test's search apart from another's in a shared server.
    knobs = KNOBS | {"salt": f"s{uuid.uuid4().hex}"}
    write_template(tmp_path, "dict(code=(block, warps), ns=9000 / block / warps)", knobs)
    gpu.log.touch()
    started = []

    def start(*arguments, together=1):
        command = [sys.executable, "-m", "tests.fake_gpu", gpu.log, str(together)]
        command += [*SEARCH, *arguments]
        env = os.environ | {"TMPDIR": str(tmp_path)}
        env["PYTHONPATH"] = os.pathsep.join([str(ROOT), *sys.path])
        started.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@contextmanager
def held_half_way(gpu, launch):
    hold = gpu.log.with_suffix(".hold")
    hold.touch()
    process = launch()
    while len(gpu.trials()) < HELD_AT:
        assert process.poll() is None
        time.sleep(0.05)
    yield process
    hold.unlink()


def report_of(process):
    printed, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    return json.loads(printed)


def finished_trials():
    with sqlite3.connect("results/searches/searches.db") as connection:
        query = "SELECT trial_id FROM trials WHERE state = 'COMPLETE'"
        return len(connection.execute(query).fetchall())


def test_a_killed_search_resumes_without_repeating_a_finished_trial(gpu, launch, run):
    with held_half_way(gpu, launch) as process:
        process.kill()
        process.wait()
    before, finished = len(gpu.trials()), finished_trials()
    assert 0 < finished < 16
    report = run(*SEARCH).json
    assert report["candidates"] == 16 - finished
    assert report["searches"][0]["trials"] == {"timed": 16}
    codes = [code for _, code, *_ in gpu.trials()]
    assert len(set(codes)) == 16
    assert len([code for code in codes[before:] if code != START]) == 16 - finished


def test_ctrl_c_keeps_the_best_so_far(gpu, launch):
    with held_half_way(gpu, launch) as process:
        process.send_signal(signal.SIGINT)
    report = report_of(process)
    assert report["candidates"] < 15
    assert Path(report["variants"][0]).is_file()


@pytest.mark.skipif("KETTLE_TEST_POSTGRES" not in os.environ, reason="needs a PostgreSQL server")
def test_two_processes_share_one_search_through_postgresql(gpu, launch):
    storage = ["--storage", os.environ["KETTLE_TEST_POSTGRES"]]
    processes = [launch(*storage, together=2) for _ in range(2)]
    reports = [report_of(process) for process in processes]
    trials = [(code, pid) for _, code, pid, _ in gpu.trials() if code != START]
    assert Counter(Counter(code for code, _ in trials).values()) == {1: 15}
    assert {pid for _, pid in trials} == {process.pid for process in processes}
    assert len({report["variants"][0] for report in reports}) == 2


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://user:hunter2@127.0.0.1:PORT/searches",
        "postgresql://user@127.0.0.1:PORT/searches?password=hunter2",
        "postgresql://user:a@hunter2@127.0.0.1:PORT/searches",
        "postgres//user:hunter2@127.0.0.1",
        "nosuchdriver://user:hunter2@127.0.0.1:PORT/searches",
    ],
)
def test_a_password_is_never_shown(gpu, run, tmp_path, monkeypatch, url):
    monkeypatch.setattr("harness.tuning.storage._ATTEMPTS", 1)
    write_template(tmp_path, "dict(code=1, ns=1)", KNOBS)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = run(*SEARCH, "--storage", url.replace("PORT", str(deaf.getsockname()[1])))
    assert result.status == 2 and "storage" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr


@pytest.mark.parametrize("url", ["postgresql://me:hunter2@db/x", "postgres//me:hunter2@db/x"])
@pytest.mark.parametrize(
    "line",
    [
        "URL",
        "tune URL --json",
        "tune start URL",
        "tune start storage=URL",
        "tune start --out URL",
        "tune start --jobs=URL",
        "tune start --budget --storage URL",
        "tune start --budget --storage=URL",
        "tune start -- --storage URL",
        "compare start URL",
    ],
)
def test_a_url_in_the_wrong_place_is_not_shown(run, line, url):
    result = run(*line.replace("URL", url).split())
    assert result.status == 2 and "looks like a database URL" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr


@pytest.mark.parametrize("options", ["--storage URL", "--json --storage=URL"])
def test_a_url_in_its_place_is_used(gpu, run, tmp_path, options):
    write_template(tmp_path, "dict(code=1, ns=1)", KNOBS)
    options = options.replace("URL", "sqlite:///shared.db").split()
    assert run("tune", "start", "--trials", 1, *options).status == NOTHING_WRITTEN
    assert (tmp_path / "shared.db").stat().st_size
