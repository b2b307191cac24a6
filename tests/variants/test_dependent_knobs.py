"""Knobs of a user's template that are None, derived or constrained."""

from pathlib import Path

import pytest

from harness.errors import UsageError
from harness.results.ledger import template_hash
from harness.variants import load_variant, render_source, write_variant
from tests.in_process import run_command

HEAD = "problem: amd-mxfp4-mm\ntemplate: mine.py.j2\nknobs:\n"
SPLIT = (
    HEAD
    + """\
  block: {default: 256, range: [128, 256]}
  split: 1
  steps: {formula: "cdiv(k, split * block)"}
  span: {formula: next_power_of_2(steps) * block}
constraints:
  - k % (split * block) == 0
shapes:
  - {when: {k: 7168}, split: 4}
"""
)


@pytest.fixture
def run(workspace):
    """Save a template, and give a function that runs a variant's file."""

    def names_of(variant):
        names = {}
        exec(render_source(variant, workspace), names)
        return names

    Path("variants/mine.py.j2").write_text("{{ table() }}")
    return names_of


def test_derived_knobs_are_right_on_listed_named_and_other_shapes(load, run):
    settings_for = run(load(SPLIT + "  - {when: {m: 1, n: 64, k: 768}, block: 128}"))[
        "settings_for"
    ]
    assert settings_for(16, 2112, 7168) == {"block": 256, "split": 4, "steps": 7, "span": 2048}
    assert settings_for(1, 64, 768)["steps"] == 6
    assert settings_for(3, 64, 1344) == {"block": 256, "split": 1, "steps": 6, "span": 2048}


def test_the_ledger_tells_another_formula_apart(load, run):
    assert template_hash(load(SPLIT)) != template_hash(load(SPLIT.replace("(k,", "(2 * k,")))


def test_a_knob_behind_a_shared_derived_one_is_shared(load, run):
    Path("variants/mine.py.j2").write_text("THREADS = {{ threads }}")
    variant = load(HEAD + "  warps: 4\n  threads: {formula: 32 * warps}\ndefault: {warps: 2}")
    assert (run(variant)["THREADS"], variant.shared_knobs) == (64, {"warps"})


def test_a_child_is_held_to_the_constraints_unless_it_replaces_them(load, write, refusal, run):
    write(SPLIT, "parent")
    child = "extends: parent\nshapes:\n  - {when: {k: 7168}, block: 1024}\n"
    assert "v.yaml:3: block cannot be 1024" in refusal(child)
    assert "`k % (split * block) == 0`, with split = 4" in refusal(child)
    assert run(load(child + "constraints: []"))["settings_for"](16, 2112, 7168)["steps"] == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("  x: {formula: blok * 2}", "v.yaml:5: 'blok' is no knob or case key"),
        ("  x: {formula: x + 1}", "'x' is no knob"),
        ("  x: {formula: block *}", "not a Python expression"),
        ("  x: {formula: block.real}", "cannot hold `block.real`"),
        ("  x: {formula: cdiv(k)}", "cannot hold `cdiv(k)`"),
        ("  x: {formula: k // (block - 64)}", "fails with k = 7168, block = 64"),
        ("  x: {formula: k, default: 1}", "takes no default"),
        ("  x: {formula: k}\ndefault: {x: 1}", "'x' is derived"),
        ("constraints: [k < 0]", "names no knob"),
        ("default: {block: None}", "block cannot be None"),
    ],
)
def test_mistakes_are_named(refusal, run, text, message):
    assert message in refusal(f"{HEAD}  block: 64\n{text}")


def test_none_is_a_value_and_null_still_restores_the_default(load, run, workspace):
    variant = load(
        HEAD
        + "  split: {default: 2, range: [null, 4]}\n  hint: {default: null, range: [.cg]}\n"
        + "default: {split: None, hint: .cg}\nshapes: [{when: {m: 4}, split: null, hint: null}]"
    )
    settings_for = run(variant)["settings_for"]
    assert settings_for(32, 4096, 512) == {"split": None, "hint": ".cg"}
    assert settings_for(4, 2880, 512) == {"split": 2, "hint": None}
    assert variant.ranges["split"] == [None, 4]
    pins = [({"m": 4}, {"split": None})]
    write_variant(Path("variants/child.yaml"), variant, "", pins, workspace=workspace)
    for child in (variant.with_pins(pins), load_variant("child", workspace)):
        assert run(child)["settings_for"](4, 2880, 512)["split"] is None


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ at(m=5).block }}", "no test or benchmark shape has"),
        ("{{ at(m=4).blok }}", "Did you mean 'block'"),
        ("{{ by_shape().block(1) }}", "needs the Python for some case keys"),
        ('{{ table("m", "n") }}', "'steps' is derived from k"),
    ],
)
def test_mistakes_in_slots_are_named(load, run, template, message):
    Path("variants/mine.py.j2").write_text(template)
    with pytest.raises(UsageError, match=message):
        run(load(SPLIT))


def test_explain_shows_derived_knobs_and_constraints(write, run, capsys):
    write(SPLIT, "parent")
    write("extends: parent\nshapes: [{when: {k: 7168}, split: 2}]\nconstraints: []")
    whole = run_command(capsys, "explain", "parent").stdout
    assert "derived steps = cdiv(k, split * block)" in whole
    assert "constraint k % (split * block) == 0\n" in whole
    changes = run_command(capsys, "explain", "v").stdout
    assert "steps 14 7 variants/parent.yaml:6" in " ".join(changes.split())
    assert "(lifted)" in changes and "derived" not in changes
