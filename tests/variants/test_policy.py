import ast
import itertools
import operator
from functools import partial

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness.errors import UsageError
from harness.variants import load_variant, render_source, write_variant
from harness.workspace import BUNDLED, Workspace

SMALL = {"m": 4, "n": 2880, "k": 512}
LARGE = {"m": 256, "n": 3072, "k": 1536}


def test_what_a_child_says_always_wins(write, load):
    write("shapes: [{when: {m: 4}, block_m: 4, num_warps: 8}]", "parent")
    policy = load("extends: parent\ndefault:\n  block_m: 32").policy(SMALL)
    assert (policy.knobs.block_m, policy.knobs.num_warps, policy.knobs.block_k) == (32, 8, 512)
    assert {key: str(where) for key, where in policy.origins.items()} == {
        "backend": "variants/base.yaml:2",
        "block_k": "variants/base.yaml:2",
        "num_warps": "variants/parent.yaml:2",
        "block_m": "variants/v.yaml:3",
    }


def test_only_a_change_of_backend_drops_knobs(load):
    variant = load("""
        shapes:
          - {when: {m: 4}, backend: aiter-asm}
          - {when: {k: 512}, backend: triton-fused}
    """)
    assert variant.policy(SMALL).knobs.block_k == 256
    assert variant.policy(SMALL | {"m": 32}).knobs.block_k == 512


def test_null_restores_a_default_and_unsets_env(write, load):
    write("env: {A: 1, B: 2}", "parent")
    variant = load("extends: parent\nenv: {A: null, C: 'null'}\ndefault: {block_k: null}")
    assert variant.env == {"B": "2", "C": "null"}
    assert variant.policy(SMALL).knobs.block_k == 256


def test_rules_that_meet_only_on_unlisted_shapes_are_no_error(load):
    variant = load("""
        shapes:
          - {when: {m: 64}, backend: aiter-asm}
          - {when: {k: ">=4096"}, num_stages: 3}
    """)
    assert variant.policy({"m": 64, "n": 64, "k": 4096}).backend.name == "aiter-asm"
    assert variant.policy({"m": 65, "n": 64, "k": 4096}).knobs.num_stages == 3


def test_unreached_and_overridden_pins_are_warned_of(load):
    variant = load("""
        shapes:
          - {when: {m: 5}, block_m: 8}
          - {when: {m: 4}, block_m: 4}
          - {when: {k: 512}, block_m: 32}
    """)
    assert [(one.code, one.message[:17]) for one in variant.remarks()] == [
        ("pin-unreached", "variants/v.yaml:3"),
        ("pin-unreached", "variants/v.yaml:4"),
    ]
    assert variant.parent.remarks() == []


def test_another_gpu_is_local_only_and_gets_no_amd_options(workspace, load):
    variant = load("gpu: H100\nnotes: stream-K\ndefault: {waves_per_eu: 2, quant: hardware}")
    source = render_source(variant, workspace)
    assert variant.local_only
    assert "#!POPCORN gpu H100\n" in source
    assert "waves_per_eu" not in source
    assert "inline_asm" not in source
    assert [one.code for one in variant.remarks()] == ["pin-for-other-gpu"] * 2


def test_v68_differs_from_v67_in_the_stages_of_one_shape():
    v68 = load_variant("v68", Workspace(BUNDLED))
    changes = [
        (shape, key, value)
        for shape, policy in v68.rows()
        for key, value in policy.values().items()
        if value != v68.parent.policy(shape).values()[key]
    ]
    assert changes == [(LARGE, "num_stages", 3)]


def test_ranges_are_inherited_by_knob(write, load):
    write("tune: {block_n: ['32', 64], num_warps: [4, 8]}", "parent")
    variant = load("extends: parent\ntune: {num_warps: null, split_k: [1, max]}")
    assert variant.ranges == {"block_n": [32, 64], "split_k": [1, "max"]}


def test_pins_in_memory_are_validated_and_leave_the_start_alone(load):
    start = load("")
    pinned = start.with_pins([({}, {"block_m": 64}), (LARGE | {"seed": 1}, {"split_k": 3})])
    assert (pinned.policy(LARGE).knobs.split_k, pinned.policy(SMALL).knobs.block_m) == (3, 64)
    assert start.policy(LARGE).knobs.split_k == 1
    with pytest.raises(UsageError, match="Nearest valid: 3, max"):
        start.with_pins([(LARGE, {"split_k": 4})])


@pytest.mark.parametrize("place", ["variants/new.yaml", "else where/new.yaml"])
def test_a_written_variant_reads_back_the_same_and_is_never_overwritten(workspace, load, place):
    start, path = load(""), workspace.root / place
    pins = [({}, {"block_k": None}), (LARGE, {"split_k": "max", "cache_modifier": ".cg"})]
    save = partial(write_variant, path, start, workspace=workspace, env={"A": "010"})
    with pytest.raises(UsageError, match="Nearest valid"):
        save("", [(SMALL, {"split_k": 2})])
    save('é: "x" #1', pins)
    with pytest.raises(UsageError, match="already exists"):
        save("again", [])
    written = load_variant(path, workspace)
    assert (written.notes, written.env) == ('é: "x" #1', {"A": "010"})
    for shape, policy in start.with_pins(pins).rows():
        assert written.policy(shape).values() == policy.values()


COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
COMPARISONS |= {"==": operator.eq, "!=": operator.ne}
SIZES = {"m": [4, 5, 64], "n": [64, 2880, 3072], "k": [128, 512, 1536]}


def conditions(sizes):
    size = st.sampled_from(sizes)
    comparison = st.builds("{} {}".format, st.sampled_from(sorted(COMPARISONS)), size)
    return size | st.lists(size, min_size=1, max_size=2) | comparison


def matches(condition, value):
    if isinstance(condition, str):
        sign, number = condition.split()
        return COMPARISONS[sign](value, int(number))
    return value in condition if isinstance(condition, list) else value == condition


rules = st.fixed_dictionaries(
    {"when": st.fixed_dictionaries({}, optional={k: conditions(v) for k, v in SIZES.items()})},
    optional={"num_stages": st.integers(1, 4), "num_warps": st.sampled_from([2, 4, 8])},
)


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(rules=st.lists(rules, max_size=6))
def test_the_rendered_file_applies_the_rules_in_order_on_any_shape(workspace, load, rules):
    variant = load(yaml.safe_dump({"shapes": rules}))
    # The common settings, the table, its lookup and custom_kernel end the file, and need no torch.
    tail = ast.parse(render_source(variant, workspace)).body[-4:]
    rendered = {"partial": partial, "triton_fused": dict}
    exec(compile(ast.Module(tail, []), "v.py", "exec"), rendered)
    for m, n, k in itertools.product([1, 4, 5, 6, 64, 65], [16, *SIZES["n"]], [*SIZES["k"], 4096]):
        shape, expected = {"m": m, "n": n, "k": k}, {"num_stages": 2, "num_warps": 4}
        for rule in rules:
            if all(matches(condition, shape[key]) for key, condition in rule["when"].items()):
                expected |= {key: value for key, value in rule.items() if key != "when"}
        assert expected.items() <= rendered["settings_for"](m, n, k).keywords.items()
        assert expected.items() <= variant.policy(shape).values().items()
