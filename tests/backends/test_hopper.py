"""The hopper backend without a GPU. test_hopper_gpu.py checks its results."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.backends.hopper import BACKEND, HopperKnobs
from harness.errors import UsageError
from harness.evaluate.session import Session
from harness.findings import Verdict
from harness.gpus import GPUS
from harness.problems.mxfp4_mm import PROBLEM
from harness.variants import load_variant, render_source
from harness.workspace import BUNDLED, Workspace

pytest.importorskip("cuda.bindings", reason="comes with torch's CUDA build")

SMALL = {"m": 4, "n": 64, "k": 512, "seed": 1}
any_knobs = st.fixed_dictionaries(
    {
        name: st.sampled_from(field.get("enum") or range(field["minimum"], field["maximum"] + 1))
        for name, field in HopperKnobs.model_json_schema()["properties"].items()
    }
).map(lambda values: HopperKnobs(**values))


def source_with(folder, knobs, gpu="H100"):
    path = folder / "mine.yaml"
    path.write_text(f"problem: amd-mxfp4-mm\ngpu: {gpu}\ndefault: {{backend: hopper, {knobs}}}\n")
    workspace = Workspace(folder)
    return render_source(load_variant(str(path), workspace), workspace)


@pytest.fixture(scope="module")
def session():
    with Session(PROBLEM, "H100", device="cpu") as session:
        yield session


@pytest.fixture(scope="module")
def h100():
    workspace = Workspace(BUNDLED)
    return render_source(load_variant("h100", workspace), workspace)


def codes(result):
    return [finding.code for finding in result.findings]


@pytest.mark.parametrize("case", PROBLEM.benchmarks, ids=str)
def test_h100_is_one_launch_that_fits_the_card_at_once_with_no_spills(session, h100, case):
    result = session.trace(session.snapshot(h100.encode()), case)
    assert result.findings == []
    [launch] = result.launches
    compiled = launch.compiled
    assert (launch.kind, compiled.target, compiled.spills) == ("cuda", "sm_90", 0)
    assert 0 < compiled.shared_bytes <= GPUS["H100"].shared_bytes
    assert launch.grid[0] * launch.grid[1] <= GPUS["H100"].compute_units * compiled.occupancy
    if case["m"] > 32:
        # The compiler waits after every wgmma when it runs short of registers.
        products = compiled.assembly.count("HGMMA")
        assert 0 < compiled.assembly.count("WARPGROUP.DEPBAR") <= products / 4
    else:
        assert "HMMA.16816.F32.BF16" in compiled.assembly


@pytest.mark.parametrize(
    "knobs",
    [
        "block_m: 24, block_n: 48, k_warps: 3, split_k: 3",
        "block_m: 8, block_n: 256, k_warps: 5, sum_warps: 3",
        "block_m: 8, block_n: 32, k_warps: 31, sum_warps: 3",
        "kernel: wgmma, block_m: 96, block_n: 256, stages: 4, prefetch: 2",
        "kernel: wgmma, block_m: 128, block_n: 128, stages: 2, prefetch: 1, split_k: 2",
        "kernel: wgmma, block_m: 8, block_n: 256, quant_warps: 4, stages: 3, prefetch: 3",
    ],
)
def test_unusual_settings_compile_for_an_odd_shape(session, tmp_path, knobs):
    path = session.snapshot(source_with(tmp_path, knobs).encode())
    result = session.trace(path, {"m": 37, "n": 80, "k": 1216, "seed": 1})
    assert result.verdict == Verdict.PASS
    assert result.launches[0].compiled.occupancy


def test_the_code_hash_follows_the_code_and_not_its_comments(session, h100):
    def hash_of(source):
        return (
            session.trace(session.snapshot(source.encode()), SMALL).launches[0].compiled.code_hash
        )

    assert hash_of(h100) == hash_of(h100.replace("// Arithmetic on", "// Sums on"))
    assert hash_of(h100) != hash_of(h100.replace("0x4288", "0x4308"))


@pytest.mark.parametrize(
    ("right", "wrong", "code", "verdict", "text"),
    [
        ("u32 larger(", "u32 larder(", "exception", Verdict.FAIL, '"larger" is undefined'),
        ('f"hopper_{kernel}"', '"absent"', "exception", Verdict.FAIL, "NOT_FOUND"),
        ("-arch=sm_90a", "-arch=sm_100", "cuda-wrong-gpu", Verdict.FAIL, "built for sm_100"),
        ("32 * warps", "320 * warps", "exception", Verdict.FAIL, "allows 1,024 threads"),
        (
            "    return c\n",
            "    driver.cuProfilerStart()\n",
            "cuda-needs-card",
            Verdict.UNCHECKED,
            "cuProfilerStart",
        ),
    ],
)
def test_faults_in_cuda_code_are_named(session, h100, right, wrong, code, verdict, text):
    assert right in h100
    result = session.trace(session.snapshot(h100.replace(right, wrong).encode()), SMALL)
    assert (codes(result)[0], result.verdict) == (code, verdict), result.findings
    assert any(text in finding.message for finding in result.findings), result.findings


@pytest.mark.parametrize(
    ("knobs", "reason"),
    [
        ("kernel: wgmma, block_n: 96", "64 rows of B"),
        ("kernel: wgmma, stages: 2, prefetch: 3", "only 2 stages"),
        ("kernel: wgmma, block_m: 128, block_n: 256", "registers"),
        ("kernel: wgmma, block_m: 128, stages: 8, prefetch: 8", "shared memory"),
        ("block_m: 64, block_n: 256", "shared memory"),
        ("split_k: 2", "a slice would be empty"),
    ],
)
def test_impossible_settings_are_refused_with_their_line(tmp_path, knobs, reason):
    with pytest.raises(UsageError, match=rf"mine.yaml:3: .*{reason}"):
        source_with(tmp_path, knobs)


def test_the_backend_is_refused_for_another_gpu(tmp_path):
    with pytest.raises(UsageError, match="H100"):
        source_with(tmp_path, "block_m: 16", gpu="MI355X")


def test_a_file_holds_only_the_kernel_that_it_uses(tmp_path):
    assert "hopper_wgmma" not in source_with(tmp_path, "kernel: mma")
    assert "hopper_mma" not in source_with(tmp_path, "kernel: wgmma")


def test_a_knob_of_the_other_kernel_is_remarked_on():
    [remark] = BACKEND.remarks(HopperKnobs(stages=6), SMALL)
    assert remark.message == "stages has no effect on the mma kernel."


@given(any_knobs, st.sampled_from(PROBLEM.cases))
def test_knobs_are_honoured_exactly_or_refused_with_a_way_out(knobs, case):
    while refusals := list(BACKEND.refusals(knobs, case)):
        knobs = HopperKnobs(**knobs.model_dump() | {refusals[0].knob: refusals[0].nearest[0]})
    settings = BACKEND.settings(knobs, case)
    assert settings.pop("shared_bytes") <= GPUS["H100"].shared_bytes
    assert settings.items() <= knobs.model_dump().items()


@pytest.mark.parametrize("case", PROBLEM.benchmarks, ids=str)
def test_the_search_space_holds_the_settings_of_h100(case):
    knobs = load_variant("h100", Workspace(BUNDLED)).policy(case).knobs
    space = BACKEND.search_space(case, "H100")
    assert all(getattr(knobs, name) in values for name, values in space.items())
