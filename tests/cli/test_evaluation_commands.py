import json
import shutil

import pytest

from tests.paths import ROOT

ONE_TILE, OTHER = "m: 16; n: 128; k: 512; seed: 1", "m: 32; n: 128; k: 512; seed: 1"


@pytest.fixture(autouse=True)
def variants(tmp_path):
    shutil.copytree(ROOT / "variants", tmp_path / "variants")

    def write(name, rule):
        text = f"extends: v68\nshapes:\n  - {{when: {{m: 16}}, {rule}}}\n"
        (tmp_path / "variants" / f"{name}.yaml").write_text(text)

    write("idle", "group_m: 8")  # with one row of tiles there is nothing to group
    write("narrow", "block_n: 64")


def test_eval_gives_one_json_object_and_a_run_in_the_ledger(kettle):
    done = kettle("eval", "v68", "--case", ONE_TILE, "--json", env={"CUDA_VISIBLE_DEVICES": ""})
    report = json.loads(done.stdout)
    [case] = report["cases"]
    assert (done.returncode, report["verdict"], report["geomean_ns"]) == (0, "pass", None)
    assert (case["spec"], case["mismatched"], case["total"]) == (ONE_TILE, 0, 16 * 128)
    assert (case["timing"], case["kernels"][0]["compiled"]["target"]) == (None, "gfx950")
    assert report["sha256"][:8] in kettle("history").stdout


def test_check_warns_of_an_idle_change_and_writes_assembly(kettle, tmp_path):
    done = kettle("check", "idle", "--case", ONE_TILE, "--asm", "asm")
    assert done.returncode == 0
    assert "warning [idle-change]" in done.stdout
    assert "group_m 4 -> 8" in done.stdout
    [assembly] = (tmp_path / "asm").iterdir()
    assert "v_mfma_scale" in assembly.read_text()


def test_a_real_change_is_not_called_idle(kettle):
    assert "idle-change" not in kettle("check", "narrow", "--case", ONE_TILE).stdout


def test_diff_tells_a_change_of_policy_from_a_change_of_code(kettle):
    done = kettle("diff", "idle", "narrow", "--case", ONE_TILE, "--case", OTHER, "--json")
    changed, unchanged = json.loads(done.stdout)["cases"]
    assert (changed["same_code"], unchanged["same_code"]) == (False, True)
    assert set(changed["policy"]) == {"block_n 128 -> 64", "group_m 8 -> 4"}


def test_diff_sees_torch_and_env_and_admits_what_it_cannot_trace(kettle, tmp_path, gemm_source):
    (tmp_path / "a.py").write_text(gemm_source("custom_kernel = honest"))
    (tmp_path / "b.py").write_text(
        gemm_source("""
            import os
            os.environ["FLAG"] = "1"

            def custom_kernel(data):
                if len(data[0]) == 1:
                    import flydsl
                return honest(data) * 1 if len(data[0]) == 16 else honest(data)
        """)
    )
    specs = ["m: 1; n: 16; k: 64", ONE_TILE, OTHER]
    done = kettle("diff", "a.py", "b.py", "--json", *(f"--case={spec}" for spec in specs))
    report = json.loads(done.stdout)
    assert [case["same_code"] for case in report["cases"]] == [None, False, True]
    assert (report["env"], done.returncode) == (["FLAG None -> 1"], 3)


def test_a_refusal_is_one_json_object_too(kettle):
    done = kettle("check", "absent.py", "--json")
    assert done.returncode == 2
    assert json.loads(done.stdout) == {"error": "there is no file absent.py."}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("m: 4; n: 64", "lacks k"),
        ("m: 4; n: 64; kk: 64", "Did you mean 'k'?"),
        ("m: 4; n: 60; k: 64", "multiple of 16"),
        ("m: 0; n: 64; k: 64", "m must be"),
        ("m=4", "cannot read 'm=4'"),
        pytest.param("m: " + "9" * 5000, "cannot read", id="5,000 digits"),
    ],
)
def test_a_bad_case_exits_2_with_its_cause(kettle, spec, words):
    done = kettle("eval", "v68", "--case", spec)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
