import time

import pytest

from harness.leaderboard import delivery
from tests.leaderboard.fake_board import IDENTITY, FakeBoard


class Clock:
    """Sleeping only moves the time on."""

    def __init__(self):
        self.slept = []
        self.interrupt = False

    def time(self):
        return time.time() + sum(self.slept)

    monotonic = time

    def sleep(self, seconds):
        if self.interrupt:
            self.interrupt = False
            raise KeyboardInterrupt
        self.slept.append(seconds)


@pytest.fixture
def board(tmp_path, monkeypatch):
    """No test here can reach another server, or read the user's identity."""
    server = FakeBoard()
    (tmp_path / "home").mkdir()
    (tmp_path / "home/.popcorn.yaml").write_text(f"cli_id: {IDENTITY}\n")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("POPCORN_API_URL", server.url)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.chdir(tmp_path)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(delivery, "time", fake := Clock())
    return fake
