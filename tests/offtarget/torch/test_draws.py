"""A CPU draws what an H100 does for the same seed."""

import json

import pytest
import torch

from tests.patched import patched
from tests.recorded import draws


def as_a_submission(function):
    """Only a submission's and a problem's calls are told of the GPU."""
    return type(function)(function.__code__, function.__globals__ | {"__name__": "submission"})


@pytest.mark.parametrize("code", draws.SMALL + draws.OTHERS)
@patched("any", "H100")
def test_a_draw_and_the_next_one_are_those_of_an_h100(code):
    recorded = json.loads(draws.RECORD.read_text())[code]
    for seed, (ends, following) in zip(draws.SEEDS, recorded, strict=True):
        for by_default in (False, True):
            drawn, after = as_a_submission(draws.values_of)(code, seed, by_default)
            assert after == following
            # A GPU's sine is approximate.
            is_normal = "randn" in code or "normal" in code
            assert drawn == (pytest.approx(ends, abs=1e-5) if is_normal else ends)


@patched("any", "H100")
def test_a_generator_goes_on_from_a_saved_state():
    @as_a_submission
    def check():
        generator = torch.Generator("cuda").manual_seed(5)
        for size in (4, 10_000):
            state = generator.get_state()
            first, second = (torch.rand(size, device="cuda", generator=generator) for _ in "12")
            generator.set_state(state)
            assert torch.equal(torch.rand(size, device="cuda", generator=generator), first)
            assert not torch.equal(first, second) and generator.initial_seed() == 5
        with torch.random.fork_rng([0]):
            inside = torch.nn.functional.dropout(first)
        assert torch.equal(torch.nn.functional.dropout(first), inside)

    check()


@patched("any", "H100")
def test_draws_on_the_gpu_leave_the_hosts_as_they_are():
    @as_a_submission
    def check():
        torch.manual_seed(3)
        alone = torch.rand(4)
        torch.manual_seed(3)
        torch.rand(10_000, device="cuda")
        assert torch.equal(torch.rand(4), alone)

    check()
