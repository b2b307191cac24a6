from pathlib import Path

import pytest

from harness import api
from harness.workspace import Workspace


@pytest.fixture
def deep(tmp_path, monkeypatch):
    (tmp_path / "top/a/b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "top/a/b")
    return tmp_path / "top"


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize("mark", ["boards.yaml", "variants/v.yaml", "results/runs/day.jsonl"])
def test_the_nearest_workspace_above_counts(deep, mark):
    put(deep / mark)
    assert Workspace().root == Path("../..")
    put(deep / "a" / mark)
    assert Workspace().root == Path("..")


def test_folders_that_merely_have_our_names_are_no_workspace(deep):
    put(deep / "variants/calls.vcf")
    put(deep / "results/table.csv")
    assert Workspace().root == Path()


def test_a_folder_that_all_users_share_is_not_taken(deep):
    put(deep / "boards.yaml")
    deep.chmod(0o1777)
    assert Workspace().root == Path()


def test_the_api_finds_the_workspace_unless_it_is_given_one(deep):
    put(deep / "variants/v.yaml", "problem: amd-mxfp4-mm\ndefault: {backend: triton-fused}")
    assert list(api.render().files) == [Path("../../submissions/v.py")]
    with pytest.raises(api.UsageError, match="no variants"):
        api.render(workspace=".")
