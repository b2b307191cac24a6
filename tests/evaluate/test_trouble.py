"""Trouble with this machine is `unchecked`, and a stage's time limit is the board's."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import pytest

from harness import api
from harness.evaluate.codes import EXCEPTION, MISMATCH
from harness.evaluate.process.job_folder import JobFolder
from harness.evaluate.session import Session
from harness.evaluate.trouble import excused
from harness.problems import find_problem
from tests.boards import codes, make_board, sample, verify
from tests.paths import DATA, ROW_NORM

SMALL = {"rows": 2, "columns": 8, "seed": 1}
LIMIT = "import resource as r; r.setrlimit(r.RLIMIT_{}, ({}, -1))"


@pytest.fixture(scope="module")
def row_norm():
    with Session(find_problem(str(ROW_NORM)), "H100", device="cpu") as session:
        yield session


def under(session, limit, name):
    source = f"{limit}\n".encode() + sample(session, name).read_bytes()
    result = session.verify(session.snapshot(source), SMALL)
    session.restart()
    return result


def test_scratch_that_only_this_machine_lacks_room_for_is_unchecked(row_norm):
    result = under(row_norm, LIMIT.format("AS", 15 << 30), "rn_big_scratch_ok")
    assert codes(result) == ["out-of-memory"]


def test_files_that_cannot_be_written_are_no_fault(row_norm):
    fresh_cache = "import os; os.environ['TRITON_CACHE_DIR'] = 'cache'; "
    result = under(row_norm, fresh_cache + LIMIT.format("FSIZE", 200), "rn_ring_of_4_ok")
    assert (result.verdict, codes(result)[0]) == ("unchecked", "machine-trouble")


def test_a_worker_killed_from_outside_is_unchecked(row_norm):
    body = "import os\ndef custom_kernel(x): os.system(f'kill -9 {os.getpid()}')"
    assert codes(verify(row_norm, body, SMALL)) == ["machine-trouble"]


def test_a_crash_is_excused_by_a_full_disk_and_a_mismatch_is_not(tmp_path, monkeypatch):
    assert excused(EXCEPTION("it broke"), tmp_path).code == "exception"
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=0))
    assert excused(EXCEPTION("it broke"), tmp_path).code == "machine-trouble"
    assert excused(MISMATCH("it is wrong"), tmp_path).code == "mismatch"


def test_no_room_for_the_job_itself_is_unchecked(tmp_path, monkeypatch):
    def full(*args, **kwargs):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(tempfile, "mkdtemp", full)
    assert api.check(ROW_NORM / "row-norm.yaml", workspace=tmp_path).verdict == "unchecked"


def test_the_next_run_removes_the_folder_of_a_killed_one_and_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    living = JobFolder()
    dies = "from harness.evaluate.process.job_folder import *; job = JobFolder(); os._exit(0)"
    subprocess.run([sys.executable, "-c", dies], env=os.environ | {"TMPDIR": str(tmp_path)})
    assert len(list(tmp_path.iterdir())) == 2
    latest = JobFolder()
    assert set(tmp_path.iterdir()) == {living.path, latest.path}


def test_the_time_limit_is_the_stages_and_not_a_calls(tmp_path):
    board = shutil.copytree(ROW_NORM, tmp_path / "board")
    with (board / "task.yml").open("a") as task:
        task.write("test_timeout: 6\n")
    slow = DATA / "cases" / "rn_slow_calls_bad.py"
    first, second = api.evaluate(slow, mode="test", problem=board, workspace=tmp_path).cases
    assert (codes(first), codes(second)) == ([], ["timeout"])


def test_a_cpu_doing_the_gpus_work_is_not_on_the_clock(tmp_path):
    slow = "def custom_kernel(x): torch.rand(1500, 1500).cuda().double().inverse(); return 2 * x"
    with Session(make_board(tmp_path), "H100", device="cpu") as session:
        session.load(path := session.snapshot(f"import torch\n{slow}".encode()))
        session.timeout = 0.3
        assert session.verify(path, {"size": 2, "seed": 1}, calls=1).findings == []
