"""The path for AMD's own aiter, against a fake that has its locks, folders and native calls."""

import os
import signal
import subprocess
import sys
import threading
import time
from importlib import import_module
from pathlib import Path

import pytest
import torch

from harness import overtime, trace
from harness.evaluate.process.environment import worker_env
from harness.offtarget import launch
from harness.offtarget.aiter import install_folder, real
from harness.offtarget.aiter.build_lock import FileBaton
from tests.paths import ROOT

FAKE_CORE = '''
import types
from file_baton import FileBaton

class AITER_CONFIG:
    def update_config_files(self, file_path, merge_name):
        return f"/tmp/aiter_configs/{merge_name}.csv"

def gemm(A, out, kernelName):
    """gemm(A: torch.Tensor, out: torch.Tensor, kernelName: str) -> torch.Tensor"""
    return out.copy_(A)

def get_padded_m(M):
    """get_padded_m(M: int) -> int"""
    return M + 1

def get_module(name):
    native = types.ModuleType(name)
    native.gemm, native.get_padded_m = gemm, get_padded_m
    return native
'''
HOLDER = """
import sys
from harness.offtarget.aiter.build_lock import FileBaton
baton = FileBaton(sys.argv[1])
print(baton.try_acquire(), flush=True)
input()
baton.release()
"""


def write(file, text=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def fake_aiter(folder, marker="jit/core.py"):
    write(folder / "aiter/__init__.py")
    write(folder / "aiter" / marker, FAKE_CORE)
    for name in install_folder.CONFIG_FOLDERS:
        write(folder / "aiter" / name / "shipped", "rows")


def python(*arguments, **options):
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, "-c", *arguments], env=env, text=True, **options)


@pytest.mark.parametrize(
    ("marker", "version", "is_real"),
    [("jit/core.py", 90500, True), ("jit/core.py", 90402, False), ("map.py", 90500, False)],
)
def test_only_amds_aiter_on_the_boards_card_is_used(
    tmp_path, monkeypatch, marker, version, is_real
):
    fake_aiter(tmp_path, marker)
    for node, its_version in enumerate((0, version)):  # the first node is the CPU
        write(tmp_path / f"nodes/{node}/properties", f"gfx_target_version {its_version}\n")
    monkeypatch.setattr(real, "_CARDS", tmp_path / "nodes")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "aiter", raising=False)
    monkeypatch.setattr(sys, "meta_path", [f for f in sys.meta_path if "aiter" not in f.__module__])
    monkeypatch.setattr(torch.version, "hip", "7.1")
    monkeypatch.setattr(trace, "mode", trace.HookSettings("cuda", "MI355X"))
    assert real.can_run() == is_real


def use_the_fake(folder):
    """This patches its process, so it runs in one of its own."""
    sys.path.insert(0, folder)
    real.install()
    core = import_module("aiter.jit.core")
    assert core.FileBaton is FileBaton

    a, out = torch.ones(2), torch.zeros(2)
    with launch.recording(execute=False) as seen:
        assert core.get_module("m").gemm(a, out, "32x128") is out and not out.any()
        assert core.get_module("m").get_padded_m(3) == 4
    assert [one.arguments["kernelName"] for one in seen.launches] == ["32x128"] and seen.skipped
    with launch.recording() as seen:
        assert core.get_module("m").gemm(a, out, kernelName="64x128").all()
    assert seen.launches[0].arguments["kernelName"] == "64x128" and not seen.emulated
    with launch.recording(observe=False):
        assert core.get_module("m").gemm is core.gemm

    for name in install_folder.CONFIG_FOLDERS:
        assert Path(folder, "aiter", name, "shipped").read_text() == "rows"
        Path(folder, "aiter", name, "added").write_text("mine")
    write(install_folder.MERGED_TABLES / f"{Path(folder).name}.csv", "merged")
    merged = core.AITER_CONFIG().update_config_files("a:b", Path(folder).name)
    assert subprocess.check_output(["cat", merged]) == b"merged"


def test_launches_are_recorded_and_written_configs_stay_in_the_worker(tmp_path):
    fake_aiter(tmp_path)
    code = f"from {__name__} import use_the_fake; use_the_fake({str(tmp_path)!r})"
    assert python(code).wait() == 0
    assert not list(tmp_path.rglob("added"))
    assert not (install_folder.MERGED_TABLES / f"{tmp_path.name}.csv").exists()


@pytest.mark.parametrize("is_killed", [True, False])
def test_a_waiter_builds_only_if_the_builder_died(tmp_path, is_killed):
    lock = tmp_path / "lock_module"
    with python(HOLDER, lock, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as builder:
        assert builder.stdout.readline() == "True\n" and lock.exists()
        end = (lambda: builder.send_signal(signal.SIGKILL)) if is_killed else None
        timer = threading.Timer(0.3, end or (lambda: builder.communicate("\n")))
        timer.start()
        baton = FileBaton(str(lock))
        assert baton.try_acquire() == is_killed
        (baton.release if is_killed else baton.wait)()
        timer.join()
    assert not lock.exists()


def test_another_programs_lock_is_waited_for(tmp_path):
    lock = tmp_path / "lock_module"
    lock.touch()
    baton = FileBaton(str(lock), wait_seconds=0.01)
    assert not baton.try_acquire()
    threading.Timer(0.1, lock.unlink).start()
    baton.wait()
    assert not lock.exists()


def test_a_build_does_not_count_against_the_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(overtime, "_total_s", 0.0)
    monkeypatch.setattr(overtime, "_file", None)
    overtime.keep_in(tmp_path)
    baton = FileBaton(str(tmp_path / "lock_module"))
    assert baton.try_acquire() and overtime.read(tmp_path) == overtime.MOST_S
    time.sleep(0.05)
    baton.release()
    assert 0.05 <= overtime.read(tmp_path) < 60


def test_the_chosen_card_holds_whichever_variable_lists_the_cards(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "4,6")
    assert worker_env(None, 1)["HIP_VISIBLE_DEVICES"] == "6"
    monkeypatch.delenv("HIP_VISIBLE_DEVICES")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    env = worker_env(None, 1)
    assert env["CUDA_VISIBLE_DEVICES"] == "3" and "HIP_VISIBLE_DEVICES" not in env
