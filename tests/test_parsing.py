import gc
import time
from concurrent.futures import ThreadPoolExecutor

from harness.parsing import parse_quietly


def test_threads_can_parse_at_once():
    def let_others_run(phase, info):
        time.sleep(0)

    sources = ["x = [" + f"{'-' * depth}1, " * 300 + "]" for depth in range(1, 30)]
    gc.callbacks.append(let_others_run)
    try:
        with ThreadPoolExecutor(4) as pool:
            trees = list(pool.map(parse_quietly, sources))
    finally:
        gc.callbacks.remove(let_others_run)
    assert [len(tree.body[0].value.elts) for tree in trees] == [300] * len(sources)
