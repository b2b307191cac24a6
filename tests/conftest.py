import os
import subprocess
import sys

import pytest
from hypothesis import settings

from tests.paths import ROOT

pytest_plugins = ["tests.gemm_fixtures", "tests.moe_fixtures"]

# A test of the interpreter must run it, whatever an earlier run has left on disk.
os.environ.setdefault("KETTLE_REUSE", "0")
# No test may reach the real leaderboard. This is no address, so no connection is made.
os.environ["POPCORN_API_URL"] = "off"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def kettle(tmp_path):
    """Run the real command with `tmp_path` as its workspace."""

    def run(*arguments, env=None):
        search_path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
        return subprocess.run(
            [sys.executable, "-m", "harness", *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": search_path.rstrip(os.pathsep), **(env or {})},
            capture_output=True,
            text=True,
        )

    return run
