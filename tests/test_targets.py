import shutil
from pathlib import Path

import pytest

from harness.errors import UsageError
from harness.targets import resolve_target
from harness.workspace import BUNDLED, Workspace


@pytest.fixture
def target_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(BUNDLED / "examples/row-norm", "norm")
    with Path("norm/task.yml").open("a") as task:
        task.write("gpus: [B200, H100, NVIDIA]\n")

    def resolve(text):
        Path("mine.py").write_bytes(text.encode())
        return resolve_target("mine.py", Workspace(), "norm")

    return resolve


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#!POPCORN gpu h100\n", "mine.py:1: unknown GPU 'h100'. Did you mean 'H100'?"),
        ("#!POPCORN gpu H200\n", "unknown GPU 'H200'. Did you mean"),
        ("#!POPCORN gpus B200 nvidia\n", "Did you mean 'NVIDIA'?"),
        ("#!POPCORN gpu H100,B200\n", "norm runs on B200, H100, NVIDIA"),
        ('"""Mine."""\n#!POPCORN gpu MI355\n', "mine.py:2: unknown GPU 'MI355'"),
    ],
)
def test_a_name_that_is_no_gpu_is_refused_with_the_nearest(target_of, text, words):
    with pytest.raises(UsageError) as caught:
        target_of(text)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("text", "gpu", "local_only"),
    [
        ("", "B200", False),
        ("#!POPCORN gpu NVIDIA\r\n", "NVIDIA", False),
        ("\ufeff#!POPCORN gpu H100  # mine\n", "H100", False),
        ("# Mine.\n\n#!POPCORN gpu H100\n", "H100", False),
        ("#!POPCORN gpu L4\n", "L4", True),
    ],
)
def test_the_gpu_that_a_file_names_is_never_swapped(target_of, text, gpu, local_only):
    target = target_of(text)
    assert (target.gpu, target.local_only) == (gpu, local_only)


def test_a_huge_file_is_not_even_read(target_of):
    with Path("huge.py").open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(UsageError, match="1,000,000,000 bytes"):
        resolve_target("huge.py", Workspace(), "norm")


def test_a_utf_16_file_names_its_board_so_that_its_encoding_can_be_blamed(tmp_path):
    (path := tmp_path / "mine.py").write_text("#!POPCORN leaderboard amd-mxfp4-mm\n", "utf-16")
    assert resolve_target(str(path), Workspace(tmp_path)).problem.name == "amd-mxfp4-mm"
