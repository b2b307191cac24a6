import pytest

from harness.emulate.checks.faults import DEADLOCK
from harness.emulate.tiles.memo.store import Outcome, Store
from harness.emulate.tiles.memory import Watchlist
from harness.trace import Suspect


def outcome(contents=b"\n\0bytes"):
    finding = DEADLOCK("two\nlines, µ")
    suspects, watchlist = [Suspect(finding, "lines", True)], Watchlist({"out"}, True)
    return Outcome([finding], suspects, "places", watchlist, 0.5, {2: contents, 0: b"more"})


def test_an_outcome_comes_back_whole(tmp_path):
    Store(tmp_path).write("key", outcome())
    assert Store(tmp_path).read("key") == outcome()


@pytest.mark.parametrize(
    "damage", [lambda x: x[:-1], lambda x: b"", lambda x: x[:-1] + b"?", lambda x: x + b"\0"]
)
def test_a_damaged_file_is_passed_over_and_replaced(tmp_path, damage):
    store, file = Store(tmp_path), tmp_path / "key"
    store.write("key", outcome())
    file.write_bytes(damage(file.read_bytes()))
    assert store.read("key") is None
    store.write("key", outcome())
    assert store.read("key") == outcome()


def test_a_file_is_good_only_under_its_own_name(tmp_path):
    Store(tmp_path).write("key", outcome())
    (tmp_path / "key").rename(tmp_path / "other")
    assert Store(tmp_path).read("other") is None


def test_a_folder_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    store = Store(tmp_path / "file/launches")
    store.write("key", outcome())
    assert store.read("key") is None
