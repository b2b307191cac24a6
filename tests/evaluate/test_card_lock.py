import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from harness.evaluate.process import card_lock


@pytest.fixture(autouse=True)
def locks(tmp_path, monkeypatch):
    monkeypatch.setattr(card_lock, "_LOCKS", tmp_path)


def test_a_timing_has_its_card_to_itself():
    inside = []

    def work(alone):
        with card_lock.holding("0", alone):
            inside.append(alone)
            time.sleep(0.02)
            company = len(inside) - 1
            inside.remove(alone)
        return alone and company

    with ThreadPoolExecutor(6) as threads:
        assert not any(threads.map(work, [True, False, False] * 4))


@pytest.mark.parametrize("works", [[("0", False), ("0", False)], [("0", True), ("1", True)]])
def test_untimed_work_and_other_cards_do_not_wait(works):
    together = Barrier(2, timeout=10)

    def work(how):
        with card_lock.holding(*how):
            return together.wait()

    with ThreadPoolExecutor(2) as threads:
        assert set(threads.map(work, works)) == {0, 1}


def test_a_card_is_known_by_its_own_name_however_it_was_chosen(monkeypatch):
    monkeypatch.setattr(card_lock, "_nvidia_cards", lambda: ["GPU-a", "GPU-b"])
    chosen = [{}, *({"CUDA_VISIBLE_DEVICES": listed} for listed in ("1,0", "GPU-b"))]
    assert list(map(card_lock.card_of, chosen)) == ["GPU-a", "GPU-b", "GPU-b"]
