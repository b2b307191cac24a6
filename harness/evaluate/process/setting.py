"""What both workers do alike, so that they see the same problem and draw the same inputs."""

import random
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.cases import Case
from harness.evaluate.process.board_modules import board_modules
from harness.offtarget.callers import Caller, claim, passes_calls_on
from harness.offtarget.torch.determinism import spare_the_compiler
from harness.offtarget.torch.host_tensors import is_on_host
from harness.problems.base import BuiltInProblem, Problem
from harness.problems.checks import margins
from harness.problems.checks.internals import use_placement


def set_up(problem: Problem) -> None:
    """Make the board's `task`, `utils` and `reference` importable."""
    passes_calls_on(margins.__file__)
    use_placement(is_on_host)
    spare_the_compiler()
    if isinstance(problem, BuiltInProblem):
        sys.modules.update(board_modules(problem))
    for file in problem.set_up(Path.cwd()):
        claim(file, Caller.PROBLEM)


def generate(problem: Problem, case: Case, device: str, outline: bool = False) -> Any:
    """Make a case's inputs. Some boards draw from the global generators, so those are seeded."""
    seed = case.get("seed", 0) % 2**32
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    return (problem.outline if outline else problem.generate)(case, device)
