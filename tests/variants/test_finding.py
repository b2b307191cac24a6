"""Names and paths, as people type them."""

import shutil

import pytest

from harness.errors import UsageError
from harness.targets import resolve_target
from harness.workspace import BUNDLED, Workspace


@pytest.mark.parametrize("typed", ["BASE", "base.yaml", "base.py", "variants/base", "bsae"])
def test_a_near_miss_names_the_variant(workspace, write, typed):
    with pytest.raises(UsageError, match=r"Did you mean (the variant )?'base'"):
        resolve_target(typed, workspace)


def test_outside_a_workspace_the_way_to_one_is_given(tmp_path):
    with pytest.raises(UsageError, match="kettle init DIR"):
        resolve_target("v68", Workspace(tmp_path))


def test_paths_may_start_from_the_workspace(load):
    shutil.copytree(BUNDLED / "examples/row-norm", "boards/norm")
    variant = load("problem: boards/norm\ntemplate: boards/norm/row-norm.py.j2")
    assert (variant.problem.name, variant.template.path.name) == ("norm", "row-norm.py.j2")
    assert load("extends: variants/base.yaml").parent.name == "base"


def test_a_path_beside_the_variant_comes_first(workspace, load):
    (workspace.root / "base.yaml").write_text("problem: amd-moe-mxfp4")
    assert load("extends: base.yaml").problem.name == "amd-mxfp4-mm"


@pytest.mark.parametrize("line", ["block_m: 32", "backend: aiter-asm"])
def test_a_knob_at_the_top_level_is_shown_its_place(refusal, line):
    assert "v.yaml:2: " in refusal(line) and "belongs under `default`" in refusal(line)


def test_a_key_in_the_wrong_case_is_corrected(refusal):
    assert "Did you mean 'm'?" in refusal("shapes: [{when: {M: 4}, block_m: 32}]")
