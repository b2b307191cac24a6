import json
import math
import random
import tracemalloc
from pathlib import Path

import pytest

from harness.results.ledger import CaseRecord, Run, append, policy_of, target_fields
from harness.targets import resolve_target
from harness.variants import load_variant
from harness.workspace import Workspace
from tests.fake_gpu import write_template

FUSED = "problem: amd-mxfp4-mm\ndefault: {backend: triton-fused, block_n: 64}\n"
ASM = "problem: amd-mxfp4-mm\ndefault: {backend: aiter-asm, tile: 32x128}\n"


def record(name, text, times, device="MI355X", verdict="pass"):
    if text:
        Path("variants").mkdir(exist_ok=True)
        Path(f"variants/{name}.yaml").write_text(text)
    target = resolve_target(name, Workspace())
    cases = [
        CaseRecord(case=case, verdict="pass", policy=policy_of(target, case), mean_ns=time)
        for case, time in zip(target.problem.benchmarks, times, strict=False)
    ]
    setting = {"command": "submit", "device": device, "mode": "benchmark", "verdict": verdict}
    append(Workspace(), Run(**target_fields(target), **setting, cases=cases))
    return [target.variant.policy(case).values() for case in target.problem.benchmarks]


def merged(run, *arguments):
    result = run("best", "--json", *arguments)
    assert result.status == 0, result
    variant = load_variant(result.json["variant"], Workspace())
    policies = [variant.policy(case).values() for case in variant.problem.benchmarks]
    return variant, policies, result.json["warnings"]


def test_each_shape_takes_its_fastest_passing_policy_across_backends(run):
    a = record("a", FUSED, [1, 9, 9, 1, 1, 9])
    b = record("b", "extends: a\ndefault: {block_n: null, num_warps: 8}", [9, 1, 9, 9, 9, 9])
    asm = record("asm", ASM, [9, 9, 1, 9, 9, 1])
    record("wrong", "extends: a\ndefault: {block_m: 32}", [0.1] * 6, verdict="fail")
    variant, policies, warnings = merged(run)
    assert policies == [a[0], b[1], asm[2], a[3], a[4], asm[5]]
    assert (variant.parent.name, warnings) == ("a", [])
    assert merged(run)[0].name == "best-2"


def test_the_record_wins_over_what_became_of_the_variant(run):
    a = record("a", FUSED, [1] * 6)
    Path("variants/a.yaml").write_text(ASM)
    assert merged(run)[1] == a
    Path("variants/a.yaml").unlink()
    assert merged(run)[1] == a


def test_one_lucky_run_does_not_win(run):
    for time in (8, 12, 12):
        record("lucky", ASM, [time] * 6)
    steady = record("steady", FUSED, [10] * 6)
    assert merged(run)[1] == steady


def simulate(seed, true_times, runs, noise=0.014):
    """Record `runs` noisy runs of the parent `a` and of a child for each list of true times."""
    chance, policies = random.Random(seed), []
    for number, times in enumerate([[10] * 6, *true_times]):
        text = f"extends: a\ndefault: {{group_m: {number + 1}}}" if number else FUSED
        for _ in range(runs):
            noisy = [time * math.exp(chance.gauss(0, noise)) for time in times]
            values = record(f"b{number}" if number else "a", text, noisy)
        policies.append(values)
    return policies


@pytest.mark.parametrize(("runs", "noise"), [(1, 0.014), (3, 0.014), (4, 0.05)])
def test_with_equal_times_no_shape_leaves_the_parent(run, runs, noise):
    parent, *_ = simulate(0, [[10] * 6] * 6, runs, noise)
    assert merged(run, "--extends", "a")[1] == parent
    cases = run("best", "--extends", "a", "--json").json["cases"]
    assert {(case["target"], case["ratio"]) for case in cases} == {("a", None)}
    assert any(case["too_close"] for case in cases)
    assert "shapes" not in merged(run)[0].path.read_text()


@pytest.mark.parametrize(("runs", "gained"), [(1, 8.5), (5, 9.4)])
def test_real_gains_are_taken_and_nothing_else(run, runs, gained):
    true_times = [[gained, 10, 10, 12, 10, 10], [10, 10, gained, 10, 10, 10], [10] * 6]
    a, b1, b2, _ = simulate(1, true_times, runs)
    assert merged(run, "--extends", "a")[1] == [b1[0], a[1], b2[2], *a[3:]]
    first = run("best", "--extends", "a", "--json").json["cases"][0]
    assert first["ratio"] == pytest.approx(gained / 10, rel=0.05)


def test_a_lower_time_within_noise_does_not_hide_a_sure_gain(run):
    for _ in range(8):
        record("a", FUSED, [10] * 6)
        sure = record("sure", "extends: a\ndefault: {group_m: 2}", [9.8] * 6)
    record("once", "extends: a\ndefault: {group_m: 3}", [9.79] * 6)
    assert merged(run, "--extends", "a")[1] == sure


def test_a_parent_with_no_time_is_said_to_have_none(run):
    a = record("a", FUSED, [10] * 6)
    record("b", "extends: a\ndefault: {group_m: 2}", [9.9, 9.9, 10.1, 10.1, 10.1, 10.1])
    Path("variants/new.yaml").write_text(ASM)
    _, policies, warnings = merged(run, "--extends", "new")
    assert policies == a and "new as it is now has no time on (m: 4;" in warnings[0]


def test_a_knob_that_is_newer_than_the_parents_runs_does_not_hide_them(run):
    a = record("a", FUSED, [10] * 6)
    [ledger] = Path("results/runs").iterdir()
    ledger.write_text(ledger.read_text().replace('"group_m":1,', ""))
    record("b", "extends: a\ndefault: {group_m: 2}", [9.9] * 6)
    assert merged(run, "--extends", "a")[1:] == (a, [])


def test_devices_are_never_mixed(run):
    assert "no passing, timed run" in run("best").stderr
    record("asm", ASM, [5] * 6)
    fused = record("fused", FUSED, [9] * 6, device="NVIDIA H100")
    local = record("local", "extends: fused\ngpu: H100\ndefault: {block_n: 16}", [1], "NVIDIA H100")
    assert "--device: MI355X, NVIDIA H100" in run("best").stderr
    variant, policies, _ = merged(run, "--device", "h100")
    assert (policies, variant.gpu) == ([local[0], *fused[1:]], "H100")


def test_environments_are_merged_with_a_warning(run):
    record("a", FUSED + "env: {ONE: 1, BOTH: a}", [1, 1, 1, 1, 9])
    record("b", ASM + "env: {TWO: 2, BOTH: b}", [9, 9, 9, 9, 1])
    variant, _, warnings = merged(run)
    assert variant.env == {"ONE": "1", "BOTH": "a", "TWO": "2"}
    assert "(m: 256; n: 3072; k: 1536) has no time" in warnings[0]
    assert "b was timed under another env" in warnings[2]


def test_templates_merge_only_where_the_text_and_the_shared_knobs_agree(run, tmp_path):
    write_template(tmp_path, "{{ warps }}", {"block": 1, "warps": 1})
    start = record("start", None, [5, 5])
    other = record("other", "extends: start\ndefault: {block: 2}", [4, 9])
    record("shared", "extends: start\ndefault: {block: 3, warps: 2}", [3, 99])
    Path("variants/second.py.j2").write_text("{{ table() }}")
    record("second", "extends: start\ntemplate: second.py.j2\ndefault: {block: 4}", [2, 99])
    assert merged(run)[1] == [other[0], start[1]]
    [file] = run("best", "--json").json["files"]
    assert (file["target"], file["mean_ns"]) == ("second", pytest.approx(2))


def test_a_source_that_failed_another_stage_does_not_win(run):
    record("quick", ASM, [1] * 6)
    ranked = {"command": "submit", "device": "MI355X", "mode": "leaderboard", "secret": True}
    ranked |= target_fields(resolve_target("quick", Workspace()))
    append(Workspace(), Run(**ranked, verdict="fail"))
    assert "quick is passed over" in run("best").stderr
    right = record("right", FUSED, [9] * 6)
    variant, policies, warnings = merged(run)
    assert (policies, variant.parent.name) == (right, "right")
    assert "`fail` in the board's leaderboard stage" in warnings[0]
    append(Workspace(), Run(**ranked, verdict="pass"))
    assert merged(run)[0].parent.name == "quick"


def test_a_misspelt_device_is_corrected(run):
    record("a", FUSED, [1] * 6)
    assert "Did you mean 'MI355X'?" in run("best", "--device", "mi335x").stderr


def test_lines_can_be_added_to_a_variant_that_pins_nothing(run):
    record("a", FUSED, [1] * 6)
    path = merged(run)[0].path
    path.write_text(path.read_text() + "env: {A: 1}\n")
    assert load_variant(path, Workspace()).env == {"A": "1"}


def test_a_large_ledger_takes_little_memory_and_gives_few_warnings(run):
    record("a", FUSED, [10] * 6)
    [ledger] = Path("results/runs").iterdir()
    line, stored = ledger.read_text(), json.loads(ledger.read_text())
    with ledger.open("a") as file:
        for number in range(3000):
            copy = line.replace(stored["id"], f"{number:016x}").replace('"a"', f'"v{number}"')
            if number < 100:  # Fifty sources that each pass, and then fail.
                copy = copy.replace(stored["sha256"], f"{number // 2:064x}")
                copy = copy.replace('"pass"', '"fail"', number % 2)
            file.write(copy)
    run("best")  # Imports are not the ledger's memory.
    tracemalloc.start()
    result = run("best", "--json").json
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 2500  # 250 MB for 100,000 runs
    assert result["cases"][0]["runs"] == 2901
    assert result["warnings"][5:] == ["and 45 more like these."]


def record_file(name, times, verdict="pass"):
    Path(f"{name}.py").write_text(f"#!POPCORN leaderboard amd-mxfp4-mm\n# {name}")
    target = resolve_target(f"{name}.py", Workspace())
    cases = [
        CaseRecord(case=case, verdict="pass", mean_ns=time)
        for case, time in zip(target.problem.benchmarks, times, strict=False)
    ]
    setting = {"command": "submit", "device": "MI355X", "mode": "benchmark", "verdict": verdict}
    append(Workspace(), Run(**target_fields(target), **setting, cases=cases))


def test_hand_written_files_win_shapes_beyond_noise_even_without_their_code(run):
    record_file("steady", [10] * 6)
    record_file("special", [8, 9.9, 20, 10, 10, 10])
    record_file("wrong", [1] * 6)
    record_file("wrong", [], "fail")
    result = run("best", "--json").json
    assert [one["target"] for one in result["files"]] == ["special", *["steady"] * 5]
    assert [one["too_close"] for one in result["files"][:3]] == [None, "special", None]
    assert result["files"][0]["ratio"] == pytest.approx(0.8)
    assert "wrong is passed over" in result["warnings"][0]
    assert "20.0% less time" in run("best").stdout
    assert (result["variant"], result["merged"]) == (None, None)
    assert "special cannot be merged, since the ledger lacks its code" in result["warnings"][-1]
    assert not Path("variants").exists()


def test_a_hand_written_file_that_beats_the_merged_variant_is_named(run):
    a = record("a", FUSED, [10] * 6)
    record_file("mine", [8, 9.9, 20, 10, 10, 10])
    assert merged(run)[1] == a
    [found] = run("best", "--json").json["files"]
    assert (found["target"], found["spec"]) == ("mine", "m: 4; n: 2880; k: 512")


def test_a_variant_that_pins_nothing_is_said_to_be_its_parent(run):
    record("a", FUSED, [1, 9])
    assert "It is the same as a." in run("best").stdout
    record("asm", ASM, [99, 1])
    assert "It has not run as a whole" in run("best").stdout
