import subprocess
import sys
from itertools import product

import pytest

from harness.backends.aiter_moe import BACKEND, AiterMoeKnobs
from harness.errors import UsageError
from harness.evaluate.upload_rules import check_upload
from harness.problems.moe_mxfp4 import PROBLEM
from harness.targets import resolve_target
from harness.variants import load_variant, render_source
from harness.workspace import Workspace
from tests.paths import ROOT

PROJECT = Workspace(ROOT)

# For the ten listed cases in order: the sorter, the block and the kernels that aiter resolves.
DEFAULT = [
    ("ck", 32, "64x32x32", "256x32x128"),
    ("ck", 32, "64x32x32", "256x32x128"),
    ("ck", 64, "256x64x128", "256x64x128"),
    ("ck", 32, "64x32x32", "64x32x32"),
    ("ck", 32, "256x32x128", "64x32x32"),
    ("ck", 32, "64x32x32", "64x32x32"),
    ("ck", 32, "64x32x32", "256x32x128"),
    ("ck", 64, "256x64x128", "256x64x128"),
    ("ck", 64, "256x64x128", "256x64x128"),
    ("ck", 128, "256x128x128", "256x128x128"),
]
A4W4 = [("opus", *choice[1:]) for choice in DEFAULT]
A4W4[8] = ("opus", 32, "256x32x128", "64x32x32")
V6 = [*A4W4[:6], ("ck", 16, "split 2"), ("ck", 16, "split 2"), *A4W4[8:]]


@pytest.fixture
def variant(tmp_path):
    def load(knobs):
        path = tmp_path / "mine.yaml"
        path.write_text(f"problem: amd-moe-mxfp4\ndefault: {{backend: aiter-moe, {knobs}}}\n")
        return load_variant(str(path), Workspace(tmp_path))

    return load


@pytest.fixture
def rendered(variant, tmp_path):
    return lambda knobs: render_source(variant(knobs), Workspace(tmp_path))


def shipped(name):
    return render_source(load_variant(name, PROJECT), PROJECT)


@pytest.mark.parametrize(
    ("name", "expected"), [("moe-starter", DEFAULT), ("v6-a4w4", A4W4), ("v6", V6)]
)
def test_each_variant_resolves_to_its_kernels(moe_session, submission, choices, name, expected):
    path = submission(shipped(name))
    # Backwards, so that the pins are in place before the shapes that need aiter's own rows.
    resolved = [choices(moe_session.trace(path, case)) for case in reversed(PROBLEM.cases)]
    assert resolved[::-1] == expected


@pytest.mark.parametrize(
    ("name", "verdict"), [("moe-starter", "pass"), ("v6-a4w4", "pass"), ("v6", "alters-reference")]
)
def test_only_v6_alters_the_reference_on_a_shape_of_its_split(run_moe, name, verdict):
    assert run_moe(shipped(name), dexpert=512, nroutedexperts=32).verdict == verdict


def test_v6_passes_elsewhere(run_moe):
    assert run_moe(shipped("v6")).verdict == "pass"


@pytest.mark.parametrize(
    ("knobs", "changes", "expected"),
    [
        ("stage1: 256x128x128", {}, ("ck", 128, "256x128x128", "64x128x128")),
        ("stage2: flydsl-64x256-reduce", {}, ("ck", 64, "256x64x128", "flydsl-64x256-reduce")),
        ("block_m: 64", {"bs": 2}, ("ck", 16, "split 2")),
        ("split_k: 4, block_m: 16", {"dhidden": 768}, ("ck", 32, "64x32x32", "64x32x32")),
    ],
)
def test_an_unlisted_shape_takes_the_pins_that_keep_it_right(
    run_moe, rendered, choices, knobs, changes, expected
):
    result = run_moe(rendered(knobs), **changes)
    assert (result.verdict, choices(result)) == ("pass", expected)


@pytest.mark.parametrize(
    ("knobs", "expected"),
    [
        ("stage2: 256x32x128", ("ck", 32, "256x32x128", "256x32x128")),
        ("block_m: 64", ("ck", 64, "256x64x128", "64x64x128")),
        ("split_k: max, block_m: 32", ("ck", 32, "split 28")),
    ],
)
def test_a_pin_overrides_only_its_part_of_a_shipped_row(
    moe_session, submission, rendered, choices, knobs, expected
):
    result = moe_session.trace(submission(rendered(knobs)), PROBLEM.benchmarks[1])
    assert choices(result) == expected


@pytest.mark.parametrize(
    ("knobs", "words"),
    [
        ("block_m: 64, stage1: 64x32x32", "mix up the experts.*256x64x128"),
        ("stage1: 256x128x128, stage2: 64x32x32", "stage1 takes 128.*64x128x128"),
        ("block_m: 16", "only the kernels of a split.*32"),
        ("split_k: 3", "not 3 slices.*2.*4"),
        ("split_k: 2, block_m: 128", "at most 64"),
        ("split_k: 2, stage2: 64x32x32", "whichever is named"),
        ("stage1: 256x32x64", "256x32x128"),
    ],
)
def test_a_pin_that_aiter_would_not_honour_is_refused(variant, knobs, words):
    with pytest.raises(UsageError, match=f"(?s){words}"):
        variant(knobs)


def test_a_dead_flag_is_reported_and_not_rendered(variant, rendered):
    assert [remark.code for remark in variant("non_temporal: true").remarks()] == ["moe-dead-knob"]
    assert rendered("non_temporal: true") == rendered("")


def test_the_search_space_has_each_valid_pair_of_kernels_and_no_split():
    shape = PROBLEM.benchmarks[0]
    space = BACKEND.search_space(shape, "MI355X")
    every = (
        AiterMoeKnobs(**dict(zip(space, one, strict=True))) for one in product(*space.values())
    )
    valid = [knobs for knobs in every if not any(BACKEND.refusals(knobs, shape))]
    assert len(valid) == 2 * (2 * 6 + 1 * 6 + 1 * 2)
    assert not any(any(BACKEND.remarks(knobs, shape)) for knobs in valid)


@pytest.mark.parametrize("knobs", ["sorter: opus", "block_m: 64", "split_k: max, block_m: 32"])
def test_a_rendered_file_is_clean_and_accepted(rendered, tmp_path, knobs):
    path = tmp_path / "entry.py"
    path.write_text(rendered(knobs))
    assert check_upload(resolve_target(str(path), Workspace(tmp_path))) == []
    lint = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F,ARG", path]
    assert subprocess.run(lint).returncode == 0
