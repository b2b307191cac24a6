"""The real commands, from a client without torch, through a real sshd and Modal's real client."""

import signal
import sqlite3

import pytest

from tests.evaluate.hosts.processes import marked, wait_until
from tests.fake_gpu import DEVICE, HELD_AT, write_template
from tests.paths import DATA, ROW_NORM

KNOBS = {name: {"default": 1, "range": [1, 2, 3, 4]} for name in ("block", "warps")}
WIDE = ["--case", "rows: 64; columns: 8192"]
TUNE = ["tune", "start", "--trials", 99, "--jobs", 1, *WIDE, "--json"]
EVAL = ["eval", "--problem", ROW_NORM, "--on", "box", "--json"]
SERVER, KEEPER = "hosts.server", "hosts.keeper"
HANGS = """
import pathlib, time
def behaviour(rows, columns):
    if rows == 64:
        pathlib.Path({flag!r}).touch()
        time.sleep(600)
    return dict(code=1, ns=1000)
"""


def write_search(setup):
    write_template(setup.home, "dict(code=(block, warps), ns=9000 / block / warps)", KNOBS)


def hanging(setup, *command):
    """Start a command on a file that hangs on its last case, and return once it does."""
    (setup.home / "hangs.py").write_text(HANGS.format(flag=str(flag := setup.folder / "hung")))
    process = setup.start(*command, "hangs.py")
    wait_until(lambda: flag.exists() or process.poll() is not None)
    assert process.poll() is None, process.communicate()
    return process


def servers(setup):
    """Kettle's servers on the hosts, without the processes that they have forked."""
    found = marked(setup.away, SERVER)
    return [process for process in found if process.parent() not in found]


def assert_all_ends(setup):
    wait_until(lambda: not marked(setup.folder))


def codes(report):
    return [finding["code"] for finding in report["findings"]]


def test_eval_compare_and_tune_share_one_warm_host(remote):
    write_search(remote)
    evaluated = remote.run("eval", "start", "--on", "box", "--json")
    assert evaluated.status == 0, evaluated.stdout
    assert evaluated.json["machine"]["device"] == DEVICE
    assert evaluated.json["cases"][-1]["timing"]["mean_ns"] == pytest.approx(9000, rel=0.01)
    assert "Held box for" in evaluated.stderr and "warm for 3 min" in evaluated.stderr
    [server] = servers(remote)

    tuned = remote.run(*TUNE, "--on", "box")
    assert (tuned.status, tuned.json["variants"]) == (0, ["variants/start-tuned.yaml"]), tuned
    remote.env["KETTLE_ON"] = "box"
    [comparison] = remote.run("compare", "start", "start-tuned", *WIDE, "--json").json[
        "comparisons"
    ]
    assert comparison["geomean"]["ratio"] == pytest.approx(1 / 16, rel=0.01)
    assert [run["command"] for run in remote.ledger()] == ["eval", *["tune"] * 2, *["compare"] * 2]
    assert servers(remote) == [server]

    assert "idle, ends in" in remote.run("hosts").stdout
    assert "Stopped box" in remote.run("hosts", "stop", "box").stdout
    assert_all_ends(remote)


def test_real_workers_give_a_host_the_verdicts_of_this_machine(over_ssh, kettle):
    over_ssh.fake_flag.unlink()
    over_ssh.configure(warm="20s")
    for name, verdict in (("rn_one_ok", "pass"), ("rn_returns_none_bad", "fail")):
        file = [DATA / "cases" / f"{name}.py", "--mode", "test"]
        away = over_ssh.run(*EVAL, *file).json
        here = kettle("eval", "--problem", ROW_NORM, *file).stdout
        assert away["verdict"] == verdict and f"verdict {verdict}" in here
        assert all(f"[{code}]" in here for code in codes(away))
    files = [DATA / "cases" / f"{name}.py" for name in ("rn_one_ok", "rn_split_ok")]
    differs = over_ssh.run("diff", *files, *EVAL[1:], *WIDE)
    assert [case["same_code"] for case in differs.json["cases"]] == [False]
    over_ssh.run("hosts", "stop")
    assert_all_ends(over_ssh)


@pytest.mark.parametrize("blow", ["the host is killed", "the line is cut"])
def test_a_lost_host_is_unchecked_and_its_finished_cases_are_kept(remote, blow):
    remote.configure(silence="4s")
    process = hanging(remote, *EVAL)
    if blow == "the line is cut":
        remote.relay.is_cut = True
    else:
        servers(remote)[0].kill()
    result = remote.finish(process)
    assert (result.status, codes(result.json)) == (3, ["no-host"]), result
    cause = "not answered for 4 s" if remote.relay.is_cut else "the line closed"
    assert cause in result.json["findings"][0]["message"]
    [run] = remote.ledger()
    assert run["verdict"] == "unchecked"
    assert [case["verdict"] for case in run["cases"]] == ["pass"] * 3
    assert_all_ends(remote)


def test_a_comparison_that_loses_its_host_gives_no_ratio_but_keeps_its_times(over_ssh):
    process = hanging(over_ssh, "compare", *EVAL[1:], "hangs.py")
    servers(over_ssh)[0].kill()
    result = over_ssh.finish(process)
    assert (result.status, codes(result.json), result.json["comparisons"]) == (3, ["no-host"], [])
    assert [bool(run["cases"][0]["mean_ns"]) for run in over_ssh.ledger()] == [True, True]


def test_a_killed_command_ends_its_job_and_the_host_ends_when_idle(remote):
    remote.configure(warm="3s")
    hanging(remote, *EVAL).kill()
    wait_until(lambda: len(marked(remote.away, SERVER)) == 1)
    assert_all_ends(remote)


def test_a_host_ends_by_itself_when_all_at_home_is_killed(remote):
    remote.configure(silence="4s")
    process = hanging(remote, *EVAL)
    remote.relay.is_cut = True  # The host is not even told that the line has closed.
    for own in marked(remote.home):
        own.kill()
    process.wait()
    assert_all_ends(remote)
    assert "No host is running" in remote.run("hosts").stdout


def held_search(setup, on):
    write_search(setup)
    setup.gpu.log.with_suffix(".hold").touch()
    process = setup.start(*TUNE, "--on", on)
    wait_until(lambda: len(setup.gpu.trials()) >= HELD_AT or process.poll() is not None)
    return process


def test_a_search_outlives_one_of_its_hosts(remote):
    process = held_search(remote, "box*2")
    wait_until(lambda: len({pid for *_, pid, _ in remote.gpu.trials()}) == 2)
    servers(remote)[0].kill()
    remote.gpu.log.with_suffix(".hold").unlink()
    result = remote.finish(process)
    assert (result.status, result.json["searches"][0]["trials"]) == (0, {"timed": 16}), result
    assert "was lost" in result.stderr
    tried = [code for _, code, *_ in remote.gpu.trials() if code != "(1, 1)"]
    assert len(tried) - len(set(tried)) <= 1


@pytest.mark.parametrize("blow", ["the line is cut", "the command is killed"])
def test_a_broken_search_resumes_without_repeating_a_trial(over_ssh, blow):
    over_ssh.configure(silence="4s")
    process = held_search(over_ssh, "box")
    if blow == "the line is cut":
        over_ssh.relay.is_cut = True
    else:
        process.kill()
    assert over_ssh.finish(process).status == (3 if over_ssh.relay.is_cut else -signal.SIGKILL)
    over_ssh.relay.is_cut = False
    over_ssh.gpu.log.with_suffix(".hold").unlink()
    with sqlite3.connect(over_ssh.home / "results/searches/searches.db") as stored:
        [(kept,)] = stored.execute("SELECT count(*) FROM trials WHERE state = 'COMPLETE'")
    resumed = over_ssh.run(*TUNE, "--on", "box").json
    assert kept >= HELD_AT - 3 and resumed["candidates"] == 16 - kept


def test_a_sandbox_is_the_boards_and_has_a_time_limit_and_keeps_its_cache(on_modal):
    (on_modal.home / "kept.py").write_text(
        "import os, pathlib\n"
        "def behaviour(rows, columns):\n"
        "    build = pathlib.Path(os.environ['KETTLE_CACHE_DIR'], 'build')\n"
        "    build.exists() or build.write_text(os.environ['HOME'])\n"
        "    return dict(code=1, ns=1000 if build.read_text() == os.environ['HOME'] else 1)\n"
    )
    times = []
    for _ in range(2):
        times.append(on_modal.run(*EVAL, "kept.py", *WIDE).json["geomean_ns"])
        on_modal.run("hosts", "stop")
    assert times == pytest.approx([1000, 1], rel=0.01)
    definition = on_modal.modal.sandboxes[0].definition
    assert definition.resources.gpu_config.gpu_type == "H100!"
    assert 3600 <= definition.timeout_secs < 3700 and not definition.open_ports.ports
    steps = "\n".join(on_modal.modal.image_steps)
    assert "FROM nvidia/cuda:13.3.0-devel-ubuntu24.04" in steps and "torch==2.12.0" in steps


def test_nothing_is_rented_without_being_asked_for_or_for_a_refused_file(on_modal):
    (on_modal.home / "fine.py").write_text("custom_kernel = None\n")
    (on_modal.home / "refused.py").write_text("def custom_kernel(:\n")
    unasked = on_modal.run("eval", "fine.py", "--problem", ROW_NORM, "--json")
    assert (unasked.status, codes(unasked.json)) == (3, ["no-host"])
    refused = on_modal.run(*EVAL, "refused.py")
    assert (refused.status, codes(refused.json)) == (1, ["syntax-error", "host-not-used"])
    assert on_modal.modal.sandboxes == []


def test_a_client_with_torch_compiles_a_file_before_it_rents_a_card(on_modal, kettle):
    (file := on_modal.home / "typo.py").write_text("def custom_kernel(data):\n    return dta\n")
    result = kettle("eval", file, "--problem", ROW_NORM, "--on", "modal", env=on_modal.env)
    assert result.returncode == 1 and "NameError" in result.stdout
    assert "modal:H100 was not used" in result.stdout and on_modal.modal.sandboxes == []


def test_a_refused_token_is_unchecked_and_is_neither_shown_nor_stored(on_modal):
    secret = on_modal.env["MODAL_TOKEN_SECRET"] = "as-" + "wrong" * 5
    write_search(on_modal)
    result = on_modal.run("eval", "start", "--on", "box")
    assert result.status == 3 and "is not valid" in result.stdout
    assert secret not in result.stdout + result.stderr and on_modal.ledger() == []


def test_a_host_that_cannot_be_used_says_why(over_ssh):
    write_search(over_ssh)
    over_ssh.configure(python=str(over_ssh.python))
    result = over_ssh.run("eval", "start", "--on", "box")
    assert result.status == 3 and "has no torch" in result.stdout
    over_ssh.relay.close()
    for command in (TUNE, ["compare", "start", "start"], ["diff", "start", "start"]):
        result = over_ssh.run(*command, "--on", "box")
        assert result.status == 3 and "Connection refused" in result.stdout, result
    assert_all_ends(over_ssh)
