import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.emulate.checks.faults import DEADLOCK
from harness.emulate.tiles.memo.store import Outcome, Store
from harness.emulate.tiles.memory import Habits
from harness.trace import Suspect

KIB = 1024


def outcome(contents=b"\n\0bytes"):
    finding = DEADLOCK("two\nlines, µ")
    suspects, habits = [Suspect(finding, "lines", True)], Habits({"out"}, True)
    return Outcome([finding], suspects, "places", habits, 0.5, {2: contents, 0: b"more"})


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


def test_those_used_longest_ago_make_room(tmp_path):
    store = Store(tmp_path, most_bytes=8 * 64 * KIB)
    for number in range(8):
        store.write(str(number), outcome())
        os.utime(tmp_path / str(number), (number, number))
    store.read("0")
    Store(tmp_path, most_bytes=8 * 64 * KIB).write("8", outcome())
    store.write("large", outcome(bytes(65 * KIB)))
    assert sorted(file.name for file in tmp_path.iterdir()) == list("02345678")


def test_runs_at_once_read_an_outcome_whole_or_not_at_all(tmp_path):
    def churn(start):
        store, hits = Store(tmp_path, most_bytes=8 * 64 * KIB), 0
        for number in range(start, start + 60):
            key, wanted = str(number % 12), outcome(bytes([number % 12]) * 50 * KIB)
            store.write(key, wanted)
            found = store.read(key)
            assert found in (None, wanted)
            hits += found is not None
        return hits

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(churn, range(3)))
