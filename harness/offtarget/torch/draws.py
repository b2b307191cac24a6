"""With no GPU, draw the random values that an NVIDIA card draws for the same seed.

Small draws can decide what kind of input a case has, so they get the card's own values. Large ones
come from the CPU's far quicker generator, and only move the card's on as they would there.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.offtarget import compat, devices
from harness.offtarget.torch import generators
from harness.offtarget.torch.host_tensors import tensors_in
from harness.offtarget.torch.properties import properties_of

MOST_EXACT_VALUES = 8192
_WORDS, _BLOCK, _SAMPLING_BLOCK = 4, 256, 128
"""Of one step of Philox; and the threads in a block of torch's kernels."""
_WIDE_RANGE = 1 << 28
"""From here on an integer takes two words."""
_LOW_HALF, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)

Words = Callable[[Any], np.ndarray]
"""Given the numbers of threads, returns the four words that each of them gets."""


def drawn(operator: Any, args: tuple, kwargs: dict, run: Callable[[], Any]) -> Any:
    """Run an operator that draws on the GPU."""
    given = compat.arguments_of(operator, args, kwargs)
    if not (generator := generators.behind(given.get("generator"))):
        return run()
    seed, offset = generator.initial_seed(), generator.get_offset()
    with _seeded(given.get("generator"), hash((seed, offset))):
        result = run()
    name = operator.overloadpacket.__name__.removesuffix("_").removesuffix("_like")
    # Attention is tagged as drawing, but does so only for a dropout.
    if "attention" in name or not (outputs := tensors_in(result)):
        return result
    target = outputs[0]
    spent = given["self"] if name == "multinomial" and _draws_keys(given) else target
    is_wide = spent.dtype == torch.float64 or len(_range_of(name, given)) >= _WIDE_RANGE
    generator.set_offset(offset + _WORDS * _steps(spent.numel(), _WORDS >> is_wide))
    is_exact = 0 < spent.numel() <= MOST_EXACT_VALUES and spent.dtype != torch.float64
    if is_exact and name in _DISTRIBUTIONS and target.is_contiguous():
        values = _DISTRIBUTIONS[name](partial(philox, seed, offset), target, given)
        if values is not None:
            target.detach().view(-1).copy_(values.flatten())
    return result


def philox(seed: int, offset: int, threads: np.ndarray) -> np.ndarray:
    """Return a row of four words for each thread, by Philox 4x32 with ten rounds."""
    step_high, step_low = divmod(offset // _WORDS, 1 << 32)
    c = threads.astype(np.uint64).ravel()
    a, b, d = np.full_like(c, step_low), np.full_like(c, step_high), np.zeros_like(c)
    for turn in range(10):
        low_key = np.uint64((seed + turn * 0x9E3779B9) % 2**32)
        high_key = np.uint64(((seed >> 32) + turn * 0xBB67AE85) % 2**32)
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, c = second >> _HALF ^ b ^ low_key, first >> _HALF ^ d ^ high_key
        b, d = second & _LOW_HALF, first & _LOW_HALF
    return np.stack([a, b, c, d], axis=1)


@contextmanager
def _seeded(given: Any, seed: int) -> Iterator[None]:
    """Seed what the CPU's operator will draw from, and leave the host's own draws as they are."""
    generator = given or torch.default_generator
    state = compat.Generator.get_state(generator)
    compat.Generator.manual_seed(generator, seed)
    try:
        yield
    finally:
        compat.Generator.set_state(generator, state)


def _steps(values: int, values_a_step: int) -> int:
    """Return how many steps of Philox each thread of torch's kernel takes."""
    card = properties_of(devices.target())
    threads = card.multi_processor_count * (card.max_threads_per_multi_processor // _BLOCK) * _BLOCK
    return math.ceil(values / (threads * values_a_step))


def _unit(words: np.ndarray) -> Tensor:
    """Turn words into floats above 0 and up to 1."""
    return torch.from_numpy(words.astype(np.float32)) * 2.0**-32 + 2.0**-33


def _uniform(words: Words, target: Tensor, given: dict) -> Tensor | None:
    if not target.is_floating_point():
        return None
    low, high = torch.tensor([given.get("from", 0), given.get("to", 1)], dtype=target.dtype)
    unit = _unit(words(np.arange(target.numel()))[:, 0])
    values = (unit.double() * (high - low).item() + low.item()).float().to(target.dtype)
    return torch.where(values == high, low, values)


def _normal(words: Words, target: Tensor, given: dict) -> Tensor | None:
    mean, deviation = given.get("mean", 0), given.get("std", 1)
    if not target.is_floating_point() or tensors_in((mean, deviation)):
        return None
    # In numpy, since torch would wake its threads for these few values.
    length, turn = _unit(words(np.arange(target.numel()))[:, :2]).double().numpy().T
    standard = np.sqrt(-2 * np.log(length)) * np.sin(math.tau * turn)
    return torch.from_numpy(standard * deviation + mean).float()


def _range_of(name: str, given: dict) -> range:
    """Return the integers that a call chooses from. Empty if it does not name them."""
    low, high = given.get("low", given.get("from", 0)), given.get("high", given.get("to"))
    if name not in ("randint", "random") or high is None:
        return range(0)
    return range(low, min(high, low + sys.maxsize))  # Python cannot measure a longer one.


def _integers(words: Words, target: Tensor, given: dict) -> Tensor | None:
    if not (choices := _range_of("random", given)):
        return None
    first, second = words(np.arange(target.numel()))[:, :2].T
    numbers = first << _HALF | second if len(choices) >= _WIDE_RANGE else first
    return torch.from_numpy((numbers % np.uint64(len(choices))).astype(np.int64)) + choices.start


def _draws_keys(given: dict) -> bool:
    """Whether `multinomial` gives each category a random key, and takes those with the largest."""
    return given["num_samples"] == 1 or not given.get("replacement")


def _categories(words: Words, target: Tensor, given: dict) -> Tensor:
    weights, samples = torch.atleast_2d(given["self"]).float(), given["num_samples"]
    if _draws_keys(given):
        waits = -_unit(words(np.arange(weights.numel()))[:, 0]).log().clamp(max=-(2.0**-24))
        return (weights / waits.view_as(weights)).topk(samples).indices
    row_length = math.ceil(samples / _SAMPLING_BLOCK) * _SAMPLING_BLOCK
    threads = np.arange(len(weights))[:, None] * row_length + np.arange(samples)
    shares = (weights / weights.sum(1, keepdim=True)).cumsum(1)
    unit = _unit(words(threads)[:, 0]).view(len(weights), samples)
    return torch.searchsorted(shares, torch.minimum(unit, shares[:, -1:]))


_DISTRIBUTIONS: dict[str, Callable[[Words, Tensor, dict], Tensor | None]] = {
    **dict.fromkeys(("rand", "uniform"), _uniform),
    **dict.fromkeys(("randn", "normal"), _normal),
    **dict.fromkeys(("randint", "random"), _integers),
    "multinomial": _categories,
}
