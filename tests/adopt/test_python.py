"""Which settings of a file's Python become knobs, and what turning one does."""

import pytest

from harness.cases import shape_of
from harness.errors import UsageError
from harness.tuning.space import spaces_of
from harness.tuning.tunable_variant import TunableVariant
from harness.workspace import Workspace
from tests.adopt.conftest import launches

SMALL, DEEP = {"m": 4, "n": 2880, "k": 512}, {"m": 16, "n": 2112, "k": 7168}
WIDE = {"m": 64, "n": 7168, "k": 2048}
SPLIT_K = """
    PLANS = {
        (4, 2880, 512): (16, 1, 2, 8, False),
        (16, 2112, 7168): (16, 7, 4, 4, False),
        (64, 7168, 2048): (32, 2, 4, 4, True),
        (9, 9, 9): (16, 1, 1, 4, False),
    }

    def custom_kernel(data):
        m, n, k = data
        TILE_N, TILE_K = 128, 256
        if (m, n, k) not in PLANS:
            return
        TILE_M, splits, steps, w, whole = PLANS[m, n, k]
        grid = cdiv(m, TILE_M) * cdiv(n, TILE_N), splits
        kernel[grid](TILE_K=TILE_K, SPLIT_K=splits, STEPS=steps, EVEN=whole, num_warps=w)
        if splits > 1:
            other_kernel[cdiv(m, 16), cdiv(n, 16)](BLOCK_M=16, BLOCK_N=16)
        if m > 1000:
            other_kernel[1](num_stages=3)
"""


def changed_shapes(adopted, source):
    shapes = map(shape_of, adopted.variant.problem.cases)
    return [one for one in shapes if launches(source, one) != launches(adopted.text, one)]


def searched(adopted, gpu=None):
    start = TunableVariant(adopted.variant, Workspace(), gpu)
    return {space.label: list(space.axes) for space in spaces_of(start, start.problem.ranked)}


def test_columns_are_named_by_their_use_and_dependent_ones_are_derived(adopt):
    adopted = adopt(SPLIT_K)
    assert adopted.result.proof == "text"
    assert adopted.knobs["num_warps"].values == [8, 4]
    assert adopted.knobs["steps"].formula == "cdiv(k, split_k * tile_k)"
    assert adopted.left == {("PLANS", 5), ("num_stages", 19)}
    source = adopted.render((DEEP, {"split_k": 14, "tile_k": 128, "tile_n": 64}))
    assert launches(source, DEEP)[0] == {
        "grid": (33, 14),
        "TILE_K": 128,
        "SPLIT_K": 14,
        "STEPS": 4,
        "EVEN": True,
        "num_warps": 4,
    }
    with pytest.raises(UsageError, match=r"breaks the constraint `k % \(split_k \* tile_k\)"):
        adopted.render((DEEP, {"split_k": 3}))


def test_each_knob_changes_the_launches_of_its_shape_and_no_other(adopt):
    adopted = adopt(SPLIT_K)
    axes = TunableVariant(adopted.variant, Workspace()).axes(WIDE)
    assert len(axes) == 7
    for axis in axes:
        value = axis.values[axis.values.index(axis.start) - 1] if axis.start != 16 else 32
        assert changed_shapes(adopted, adopted.render((WIDE, {axis.knob: value}))) == [WIDE]


def test_a_tile_takes_its_number_in_the_grid_along(adopt):
    source = adopt(SPLIT_K).render((WIDE, {"block_n": 64}))
    assert launches(source, WIDE)[1] == {"grid": (4, 112), "BLOCK_M": 16, "BLOCK_N": 64}


def test_a_shape_is_searched_only_on_the_knobs_that_it_reads(adopt):
    spaces = searched(adopt(SPLIT_K))
    assert "block_n" in spaces["m: 64; n: 7168; k: 2048"]
    assert "block_n" not in spaces["m: 4; n: 2880; k: 512"]
    assert spaces["m: 32; n: 4096; k: 512"] == ["tile_n", "tile_k"]


def test_a_search_has_no_value_that_its_shape_rules_out(adopt):
    axes = TunableVariant(adopt(SPLIT_K).variant, Workspace()).axes(SMALL)
    values = {axis.knob: axis.values for axis in axes}
    assert values["split_k"] == [1, 2, 4, 8, 16] and "tile_m" not in values


def test_a_tile_that_the_grid_repeats_beyond_following_is_left(adopt):
    adopted = adopt("""
        def custom_kernel(data):
            m, n, k = data
            grid = (n + 63) // 64
            kernel[grid](BLOCK=64, SPLIT_K=2, num_warps=4)
            shared = cdiv(n, 32)
            kernel[shared](BLOCK=32)
            other_kernel[shared](BLOCK=32)
    """)
    assert list(adopted.knobs) == ["num_warps"]
    assert adopted.left == {("block", 4), ("split_k", 4), ("block", 6), ("block", 7)}


def test_branches_make_one_knob_and_an_unlisted_shape_keeps_the_authors_value(adopt):
    adopted = adopt("""
        def pick(sizes):
            if sizes["k"] > 2000:
                return 64, 2
            return 128, None

        def custom_kernel(data):
            block, ksplit = pick({"m": data[0], "n": data[1], "k": data[2]})
            kernel[1](BLOCK=block, SPLITS=ksplit)
    """)
    assert (adopted.knobs["block"].values, adopted.knobs["ksplit"].values) == ([64, 128], [2, None])
    source = adopted.render((DEEP, {"ksplit": None}), (SMALL, {"block": 32}))
    assert changed_shapes(adopted, source) == [SMALL, DEEP]
    assert launches(source, DEEP) == [{"grid": 1, "BLOCK": 64, "SPLITS": None}]
    assert launches(source, SMALL | {"m": 5})[0]["BLOCK"] == 128


def test_shapes_that_share_a_row_are_searched_together(adopt):
    adopted = adopt("""
        BY_WEIGHT = {(2880, 512): {"num_warps": 4}, (7168, 2048): {"num_warps": 8}}

        def custom_kernel(data):
            kernel[1](**BY_WEIGHT.get(data[1:], {}))
    """)
    assert searched(adopted) == {
        "m: 4; n: 2880; k: 512 and m: 32; n: 2880; k: 512": ["num_warps (n: 2880; k: 512)"],
        "m: 64; n: 7168; k: 2048": ["num_warps"],
    }
    with pytest.raises(UsageError, match="writes it once for them all"):
        adopted.render((SMALL, {"num_warps": 2}))


def test_a_table_may_state_its_shapes_in_text(adopt):
    adopted = adopt("""
        CONFIGS = {
            "N=2880-K=512": {"any": {"num_warps": 8}, "M_LEQ_32": {"num_warps": 4},
                "M_LEQ_4": {"num_warps": 2}},
            "N=2112-K=7168": {"any": {"num_warps": 1}},
            "N=3072-K=1536": {"M_LEQ_64": {"num_warps": 4}},
            "N=1-K=1": {"M_LEQ_4": {"num_warps": 4}},
        }
        OTHERS = [{"num_stages": 2}, {"num_stages": 2}]
    """)
    warps = [adopted.variant.policy(SMALL | {"m": m}).knobs.num_warps for m in (4, 32, 256)]
    assert warps == [2, 4, 8]
    assert adopted.left == {("CONFIGS", 5), ("CONFIGS", 6)}
    assert list(adopted.knobs) == ["num_warps", "num_stages", "others_num_stages"]
    assert '{"any": {"num_warps": 16}}' in adopted.render(({"k": 7168}, {"num_warps": 16}))


def test_options_of_amd_are_not_searched_on_nvidia(adopt):
    adopted = adopt(
        "def custom_kernel(data): m, n, k = data; kernel[1](waves_per_eu=2, num_warps=4)"
    )
    assert "waves_per_eu" in searched(adopted)["m: 4; n: 2880; k: 512"]
    assert searched(adopted, "H100")["m: 4; n: 2880; k: 512"] == ["num_warps"]


def test_a_file_that_cannot_run_here_gets_shared_knobs(adopt):
    adopted = adopt("import no_such_library\ndef custom_kernel(data): kernel[1](num_warps=4)")
    assert "cannot-run" in adopted.result.obstacle
    assert "num_warps=8" in adopted.render(({}, {"num_warps": 8}))


def test_a_knob_overrides_all_autotune_configs_only_once_it_is_set(adopt):
    adopted = adopt("""
        @triton.autotune([
            triton.Config({"BLOCK": 256}, num_warps=4),
            triton.Config({"BLOCK": 1024}, num_warps=4),
        ], key=["n"])
        @triton.jit
        def add(n, BLOCK): pass
    """)
    assert adopted.knobs["block"].range == [None, 64, 128, 256, 512, 1024, 2048, 4096]
    source = adopted.render(({}, {"block": 512, "num_warps": 2}))
    assert source.count('{"BLOCK": 512}, num_warps=2') == 2


def test_a_constant_gets_a_range_only_if_its_name_says_what_it_does(adopt):
    adopted = adopt("HEADS = 16\nQUANT_BLOCK = 32\n_BLOCK_SIZE = tl.constexpr(1024)\nlimit = 5")
    assert {name: knob.range for name, knob in adopted.knobs.items()} == {
        "heads": [],
        "quant_block": [],
        "block_size": [256, 512, 1024, 2048, 4096],
    }


def test_a_shared_knob_does_not_tie_a_large_search_together(adopt):
    adopted = adopt("""
        UNROLL = 4

        def custom_kernel(data):
            m, n, k = data
            kernel[1](BLOCK_K=256, GROUP_M=1, num_warps=4, num_stages=2)
    """)
    assert adopted.result.held == ["unroll"]
    assert len(searched(adopted)) == 6
