"""Random draws on a GPU. On an H100, `python -m tests.recorded.draws FILE` records them."""

import json
import sys
from pathlib import Path

import torch

RECORD = Path(__file__).with_name("h100-draws.json")
SEEDS = 7, 2**60 + 12345
SHOWN = 6
SMALL = [
    "torch.rand(1000, **gpu)",
    "torch.rand(3, 5, dtype=torch.half, **gpu)",
    "torch.rand(8192, dtype=torch.bfloat16, **gpu)",
    "empty(300).uniform_(-2, 3.3, **drawing)",
    "empty(300).half().uniform_(0.1, 0.7, **drawing)",
    "torch.randn(700, **gpu)",
    "torch.randn(2, 9, dtype=torch.half, **gpu)",
    "empty(50).normal_(3, 0.5, **drawing)",
    "torch.normal(1, 2, (40,), **gpu)",
    "torch.randint(10, (300,), **gpu)",
    "torch.randint(-5, 100, (1,), **gpu)",
    "torch.randint(0, 256, (999,), dtype=torch.uint8, **gpu)",
    "torch.randint(-(2**30), 2**30, (77,), dtype=torch.int32, **gpu)",
    "torch.randint(2**50, (77,), **gpu)",
    "torch.randint(2, (64,), dtype=torch.float32, **gpu)",
    "empty(20).long().random_(3, 9, **drawing)",
    "empty(20).long().random_(9, **drawing)",
    "torch.multinomial(weights, 1, True, **drawing)",
    "torch.multinomial(weights, 2, True, **drawing)",
    "torch.multinomial(weights, 640, True, **drawing)",
    "torch.multinomial(weights.repeat(3, 1), 200, True, **drawing)",
    "torch.multinomial(weights.repeat(3, 1), 4, **drawing)",
]
OTHERS = [
    "torch.randn(0, **gpu)",
    "torch.randn(8193, **gpu)",
    "torch.randn(1_081_344, **gpu)",
    "torch.randn(1_081_345, **gpu)",
    "torch.rand(2_200_000, dtype=torch.half, **gpu)",
    "torch.randn(1_200_000, dtype=torch.double, **gpu)",
    "torch.randint(9, (1_200_000,), **gpu)",
    "torch.randint(2**28, (1_200_000,), **gpu)",
    "empty(1_200_000).cauchy_(**drawing)",
    "empty(100).exponential_(**drawing)",
    "empty(100).bernoulli_(0.3, **drawing)",
]
"""Their values differ on a CPU, but not those of the draw after them."""


def values_of(code, seed, by_default):
    """Return the ends of a draw, and the integers that its generator gives next."""
    torch.manual_seed(seed)
    drawing = {} if by_default else {"generator": torch.Generator("cuda").manual_seed(seed)}
    scope = {
        "torch": torch,
        "drawing": drawing,
        "gpu": {"device": "cuda", **drawing},
        "empty": lambda size: torch.zeros(size, device="cuda"),
        "weights": torch.tensor([6, 1, 0, 1, 2.5, 1, 0.5], device="cuda"),
    }
    torch.rand(3)  # The host's draws are its own.
    torch.rand(1, **scope["gpu"])
    values = eval(code, scope).flatten()
    ends = values[:SHOWN].tolist() + values[-SHOWN:].tolist() if code in SMALL else []
    return ends, torch.randint(1000, (2,), **scope["gpu"]).tolist()


if __name__ == "__main__":
    rows = {code: [values_of(code, x, by_default=False) for x in SEEDS] for code in SMALL + OTHERS}
    assert all(values_of(code, SEEDS[0], by_default=True) == rows[code][0] for code in rows)
    lines = (json.dumps({code: row})[1:-1] for code, row in rows.items())
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")
