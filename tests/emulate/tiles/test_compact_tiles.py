"""Compact tiles, boxes and the quick forms of arithmetic agree with plain numpy on every lane."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import triton.language as tl

from harness.emulate.checks import approximate
from harness.emulate.tiles.batches.boxes import boxes_of
from harness.emulate.tiles.batches.values import Tile, merged, part_of, sharing_by
from harness.emulate.tiles.builder import Builder
from harness.emulate.tiles.floats import Handle, decode, encode
from harness.emulate.tiles.regions import Regions

BUILDER = Builder(SimpleNamespace(backend_name="cuda", launch_pdl=False), {})


def test_boxes_hold_just_the_addresses_of_their_terms_or_are_refused():
    random, tensor, regions = np.random.default_rng(0), torch.arange(500).int(), Regions(False)
    start, accepted = regions.admit("x", tensor), 0
    for _ in range(400):
        terms = [start + 4 * random.integers(-9, 400, (3, 1, 1, 1)) + 2 * (random.random() < 0.1)]
        for axis in (1, 2, 3):
            steps = 4 * np.arange(4) * random.integers(-2, 30)
            steps = random.permutation(steps) if random.random() < 0.2 else steps
            terms.append(steps.reshape(1, 4, 1, 1).swapaxes(1, axis))
        offsets = sum(terms) - start
        boxes = boxes_of(terms, 4, regions)
        assert bool(boxes) == ((offsets >= 0) & (offsets < 2000) & (offsets % 4 == 0)).all()
        if boxes:
            accepted += 1
            assert np.array_equal(boxes.read(tensor.numpy()), offsets // 4)
            written = np.full(500, -1)
            boxes.write(written, offsets // 4)
            assert np.array_equal(written[written >= 0], np.unique(offsets // 4))
    assert 100 < accepted < 300


def test_parts_of_two_tiles_merge_as_a_choice_between_them():
    random = np.random.default_rng(0)

    def tile():
        sharing = sharing_by(random.integers(0, random.integers(1, 9), 12))
        rows = len(sharing.firsts) if sharing else 1
        shapes = [[random.choice([1, extent]) for extent in (rows, 4, 2)] for _ in range(2)]
        return Tile([random.integers(0, 99, shape) for shape in shapes], tl.int64, (4, 2), sharing)

    for _ in range(200):
        one, other, chosen = tile(), tile(), random.permutation(12) < random.integers(1, 12)
        both = merged(chosen, part_of(one, chosen), part_of(other, ~chosen))
        assert np.array_equal(both.data, np.where(chosen[:, None, None], one.data, other.data))


@pytest.mark.parametrize("threads", [1, 2])
def test_large_tiles_convert_to_and_from_fp16_as_small_ones_do(threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(256, 256).T
    with np.errstate(all="ignore"):
        floats = halves.astype(np.float32)
        assert np.array_equal(decode(Handle(halves, tl.float16)), floats, equal_nan=True)
        for low_bits in (0xFFF, 0x1000, 0x1001):
            near = (floats.view(np.uint32) | low_bits).view(np.float32)
            assert np.array_equal(encode(near, tl.float16).data, near.astype(np.float16), True)


@pytest.mark.parametrize("extreme", [1.0, 0.0, 1e-40, 2e38, np.nan])
def test_large_tiles_divide_as_the_gpu_does(extreme):
    random = np.random.default_rng(0)
    divisors = np.append(np.arange(1, 4096), [*random.normal(size=4096), extreme])
    divisors = divisors.astype(np.float32).reshape(64, -1).T
    dividends = random.normal(size=divisors.shape).astype(np.float32)
    with np.errstate(all="ignore"):
        found = BUILDER.create_fdiv(Handle(dividends, tl.float32), Handle(divisors, tl.float32))
    assert np.array_equal(found.data, approximate.quotient(dividends, divisors), equal_nan=True)


@pytest.mark.parametrize("kind", [np.bool_, np.float16, np.float32, np.int64])
@pytest.mark.parametrize("other", [0.0, -0.0, 3.0])
def test_large_tiles_select_the_same_bits(kind, other):
    random = np.random.default_rng(0)
    condition = random.random((1, 1, 4)) < 0.5
    a, b = random.normal(0, 9, (8, 256, 4)).astype(kind), np.full((1, 1, 1), other).astype(kind)
    found = BUILDER.create_select(*(Handle(x, tl.int1) for x in (condition, a, b)))
    assert found.data.tobytes() == np.where(condition, a, b).tobytes()
