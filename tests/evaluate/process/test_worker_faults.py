import signal
import subprocess
import sys
import time

import psutil
import pytest

SMALL = "m: 4; n: 32; k: 64; seed: 1"


@pytest.mark.parametrize(
    ("action", "code", "words"),
    [
        ("raise ValueError('no tile')", "exception", "ValueError: no tile"),
        ("sys.exit(0)", "exception", "SystemExit"),
        ("os._exit(0)", "crash", "exited with status 0"),
        ("ctypes.string_at(0)", "crash", "signal 11"),
        ("time.sleep(600)", "timeout", "within 2 s"),
    ],
)
def test_a_fault_fails_its_case_and_the_next_one_runs(session, gemm_source, action, code, words):
    source = gemm_source(f"""
        import ctypes, os, sys, time

        def custom_kernel(data):
            if len(data[0]) == 1:
                {action}
            return honest(data)
    """)
    path = session.snapshot(source.encode())
    assert session.verify(path, {"m": 2, "n": 16, "k": 64, "seed": 1}).verdict == "pass"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(session, "timeout", 2)
        result = session.verify(path, {"m": 1, "n": 16, "k": 64, "seed": 1})
    assert result.verdict == "fail"
    assert [(found.code, words in found.message) for found in result.findings] == [(code, True)]


@pytest.mark.parametrize(
    ("body", "words"),
    [("def custom_kernel(:", "SyntaxError"), ("kernel = honest", "defines no custom_kernel")],
)
def test_a_file_that_cannot_be_imported_fails(run, body, words):
    result = run(body)
    assert result.verdict == "fail"
    assert words in result.findings[0].message


def test_a_crash_at_import_fails_and_leaves_no_orphan(run, tmp_path):
    result = run(f"""
        import os, subprocess

        daemon = "setsid sleep 600 & echo $! > {tmp_path}/pid"
        subprocess.run(daemon, shell=True)
        os.kill(os.getpid(), 9)
    """)
    assert [(found.code, "signal 9" in found.message) for found in result.findings] == [
        ("crash", True)
    ]
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


SPIN = """
    import random, sys
    import triton
    import triton.language as tl

    sys.stderr.close()
    NEVER_CACHED = random.SystemRandom().getrandbits(30)

    @triton.jit
    def spin(flag, SALT: tl.constexpr):
        while tl.load(flag) == {hangs}:
            tl.store(flag + 1, tl.load(flag + 1) + (SALT | 1))

    def custom_kernel(data):
        flag = torch.zeros(2, dtype=torch.int32, device="cuda")
        spin[({programs},)](flag, NEVER_CACHED, num_warps=1)
        return honest(data)
"""


@pytest.mark.parametrize(
    ("programs", "hangs", "codes"),
    [(5000, 1, []), (2, 0, ["timeout"])],
)
def test_the_timeout_spares_compiling_and_interpreting(
    session, gemm_source, monkeypatch, programs, hangs, codes
):
    if not session.on_cpu:
        pytest.skip("about the interpreter")
    path = session.snapshot(gemm_source(SPIN.format(programs=programs, hangs=hangs)).encode())
    session.load(path)
    monkeypatch.setattr(session, "timeout", 1)
    result = session.verify(path, {"m": 1, "n": 16, "k": 64, "seed": 1}, calls=1)
    assert [found.code for found in result.findings] == codes


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_command(tmp_path, gemm_source, ending):
    marker = tmp_path / "hanging"
    source = gemm_source(f"""
        import subprocess

        def custom_kernel(data):
            subprocess.Popen(["sleep", "600"], start_new_session=True)
            open({str(marker)!r}, "w").close()
            while True:
                pass
    """)
    (tmp_path / "hang.py").write_text(source)
    command = subprocess.Popen(
        [sys.executable, "-m", "harness", "eval", "hang.py", "--case", SMALL],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not marker.exists():
        assert command.poll() is None
        time.sleep(0.05)
    descendants = psutil.Process(command.pid).children(recursive=True)
    assert "sleep" in [process.name() for process in descendants]
    command.send_signal(ending)
    assert b"Traceback" not in command.communicate(timeout=20)[1]
    assert command.returncode != 0
    _, left = psutil.wait_procs(descendants, timeout=3)
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []
