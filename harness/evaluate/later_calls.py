"""Judge the calls after the second, for as long as one could differ from those before it.

The board checks up to 100 calls on a shape, which would take a CPU too long for every file. A file
whose state is the same after two calls on different inputs will repeat itself, so it needs none.
"""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from harness.evaluate.codes import LATE_CALLS, SKIPS_WORK
from harness.evaluate.records import Call, Habit, Rehearsal
from harness.findings import Finding

MOST_CALLS = 128
_BUDGET_S, _BUDGET_ONCE_COVERED_S = 180, 5
_QUICK_S = 20
"""If all the calls fit in this, they are all judged. Otherwise a rehearsal shows which matter."""
_REPEATS_TO_SETTLE = 3
_GLANCE_S, _GLANCE_ONCE_COVERED_S = 0.3, 0.1
"""For the rehearsal of a file that shows no state. It may keep some out of our sight."""


class _OutOfTime(Exception):
    pass


@dataclass
class LaterCalls:
    on_new_inputs: Callable[[], Call]
    on_same_inputs: Callable[[], Call]
    """Each of these makes a call and judges it, and raises unless it is right."""
    rehearse: Callable[[float], Rehearsal]
    on_cpu: bool
    covered: set[Habit]
    """The habits of this file that have been followed to their end, on some shape."""
    clock_s: Callable[[], float] = time.monotonic
    findings: list[Finding] = field(default_factory=list)
    uncovered: Habit | None = None

    def check(self, first: Call, second: Call, call_s: float, must_repeat: bool) -> None:
        """Go on from two calls that were right, of which the second took `call_s` to judge."""
        self._last, self._made, self._call_s = second, 2, call_s
        counters = second.state.variables_changed_since(first.state)
        moving = (*counters, *second.state.memory_changed_since(first.state))
        habit = moving, tuple(sorted({launch.name for launch in second.trace.launches}))
        budget_s = _BUDGET_ONCE_COVERED_S if habit in self.covered else _BUDGET_S
        self._glance_s = _GLANCE_ONCE_COVERED_S if habit in self.covered else _GLANCE_S
        self._deadline = self.clock_s() + budget_s
        try:
            if moving and not counters and not self.on_cpu:
                # On a GPU a rehearsal really runs, and would move that memory on unjudged.
                self._follow_same_inputs(watches_variables=True)
                self._next(self.on_new_inputs)
            again = self._follow_new_inputs(bool(counters), budget_s)
            on_new = self._last
            if moving or must_repeat:
                again = self._follow_same_inputs(watches_variables=not counters)
        except _OutOfTime:
            self._give_up(habit)
            return
        self.covered.add(habit)
        if again is not None and (skipped := on_new.work - Counter(again)):
            names = ", ".join(skipped)
            self.findings.append(SKIPS_WORK(f"when the same tensors come again it skips {names}."))

    def _follow_new_inputs(self, is_counting: bool, budget_s: float) -> dict[str, int] | None:
        """Judge calls on new inputs. Return the work of a call on the same ones, if it was seen."""
        is_quick = not self.on_cpu or MOST_CALLS * self._call_s < min(_QUICK_S, budget_s)
        needed, again = self._made, None
        if not (is_counting and is_quick):
            rehearsal = self.rehearse(min(_QUICK_S, budget_s) if is_counting else self._glance_s)
            needed += max(rehearsal.last_change(self._last.signature), rehearsal.last_new_buffers())
            is_counting &= len(rehearsal.signatures) < MOST_CALLS - self._made
            again = rehearsal.last_work
        if needed > self._made + 2 and (needed - self._made) * self._call_s > budget_s:
            raise _OutOfTime
        while self._made < needed or (is_counting and self._made < MOST_CALLS):
            before = self._next(self.on_new_inputs)
            is_counting &= bool(self._last.state.variables_changed_since(before.state))
        return again

    def _follow_same_inputs(self, watches_variables: bool) -> dict[str, int]:
        """Repeat the last call until that leaves the file's state as it was. Return its work."""
        # What still moves after a few repeats may be a counter on the GPU. A stale value that it
        # brings up would go unseen on the same inputs, so new ones come as often as time allows.
        new_every = 1 + max(1, math.ceil(MOST_CALLS * self._call_s / _QUICK_S))
        repeats = 0
        while True:
            repeats += 1
            if watches_variables and repeats > _REPEATS_TO_SETTLE and not self._made % new_every:
                self._next(self.on_new_inputs)
            before = self._next(self.on_same_inputs).state
            state = self._last.state
            counts = watches_variables and state.variables_changed_since(before)
            if self._made >= MOST_CALLS or not (counts or state.memory_changed_since(before)):
                return dict(self._last.work)

    def _next(self, call: Callable[[], Call]) -> Call:
        """Make one more call, and return the one before it."""
        if self._made > 4 and self.clock_s() > self._deadline:
            raise _OutOfTime
        before, self._last = self._last, call()
        self._made += 1
        return before

    def _give_up(self, habit: Habit) -> None:
        if habit not in self.covered:
            self.uncovered = habit
            what = ", ".join(dict.fromkeys(habit[0])) or "its work"
            reason = f"there was time to judge only {self._made} of the board's 100 calls"
            self.findings.append(LATE_CALLS(f"{what} changes from call to call, and {reason}."))
