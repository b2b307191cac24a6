"""What both workers do alike, so that they see the same problem and draw the same inputs."""

import random
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.cases import Case
from harness.offtarget.callers import Caller, claim
from harness.problems.base import Problem


def set_up(problem: Problem) -> None:
    """Put the board's own files into the worker's folder."""
    for file in problem.set_up(Path.cwd()):
        claim(file, Caller.PROBLEM)


def generate(problem: Problem, case: Case, device: str, outline: bool = False) -> Any:
    """Make a case's inputs. Some boards draw from the global generators, so those are seeded."""
    seed = case.get("seed", 0) % 2**32
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    return (problem.outline if outline else problem.generate)(case, device)
