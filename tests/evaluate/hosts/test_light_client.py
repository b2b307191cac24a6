"""What works with no torch, no Triton and no host."""

import json
import subprocess

from tests.paths import ROW_NORM

# What Windows lacks. The standard library is imported first, as it goes by the real system.
AS_ON_WINDOWS = """
import asyncio, multiprocessing.connection, os, shutil, signal, socket, subprocess, sys, tempfile
import filelock, httpx, optuna, psutil, sqlalchemy
for name in ("fcntl", "pwd", "resource", "termios", "pty"):
    sys.modules[name] = None
del os.fork, os.getuid, os.sched_getaffinity, os.O_NOFOLLOW, os.pwrite, os.pread, os.killpg
del signal.SIGKILL, signal.SIGHUP, signal.SIGALRM
from harness import cli
cli.build_app()
sys.platform = "win32"
cli.main(sys.argv[1:])
"""


def test_it_starts_renders_applies_the_upload_rules_and_keeps_the_ledger(setup):
    def kettle(*arguments):
        command = [setup.python, "-c", AS_ON_WINDOWS, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=setup.home, env=setup.env, capture_output=True, text=True
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    assert kettle("init", ".").returncode == 0
    for command in (["new", ROW_NORM], ["render", "v68"], ["boards"]):
        assert (done := kettle(*command)).returncode == 0, done
    (setup.home / "mine.py").write_text("custom_kernel = None  # upstream\n")
    for _ in range(2):
        report = json.loads(kettle("eval", "mine.py", "--problem", ROW_NORM, "--json").stdout)
    assert [found["code"] for found in report["findings"]] == ["banned-word", "no-host"]
    assert "mine" in kettle("history").stdout
    (setup.home / "own.py").write_text("def custom_kernel(data):\n    block = 64\n")
    adopted = json.loads(kettle("adopt", "own.py", "--problem", ROW_NORM, "--json").stdout)
    assert adopted["untried"] == ["block"] and "--on" in adopted["obstacle"]
    checked = kettle("check", "v68")
    assert checked.returncode == 3 and "Name a host with --on" in checked.stdout
