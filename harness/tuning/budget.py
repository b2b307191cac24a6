"""When a search ends."""

import math
import time
from dataclasses import dataclass, field
from threading import Event

DEFAULT_S = 300
FINALS_S = 60
"""Seconds that are kept back for the finals, though never more than half of the budget."""


@dataclass(frozen=True)
class Budget:
    seconds: float = math.inf
    """The time that this command may take."""
    trials: float = math.inf
    """The most trials of each shape, counting those of earlier commands and other processes."""
    interrupted: Event = field(default_factory=Event)
    started: float = field(default_factory=time.monotonic)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.started

    def is_spent(self, before_finals: bool) -> bool:
        kept_back = min(FINALS_S, self.seconds / 2) if before_finals else 0
        return self.interrupted.is_set() or self.elapsed_s > self.seconds - kept_back
