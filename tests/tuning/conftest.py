from functools import partial

import pytest

from tests.fake_gpu import FakeGpu
from tests.in_process import run_command


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    fake = FakeGpu(tmp_path / "trials.log")
    fake.install(monkeypatch.setattr)
    return fake


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return partial(run_command, capsys)
