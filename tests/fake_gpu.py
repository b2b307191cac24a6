"""A GPU made of arithmetic, for the code above `Session`.

A file for it defines `behaviour(rows, columns)`, which gives a dict: `ns`, its time; `code`, what
it compiles to; and perhaps `fault`. Run as a script, this is `kettle` on such a GPU.
"""

import json
import os
import random
import sys
import time
from dataclasses import replace
from pathlib import Path

from harness.cases import shape_of
from harness.cli import main
from harness.evaluate.codes import CRASH, EXCEPTION, MISMATCH, OUT_OF_MEMORY, TIMEOUT
from harness.evaluate.records import Breakdown, Call, CaseResult, Machine, StopRule, Timing
from harness.evaluate.session import CallFailed, Session
from harness.trace import Compiled, Launch, Trace
from tests.paths import ROW_NORM

DEVICE = "NVIDIA H100 (fake)"
HELD_AT = 8
PROBLEM = ROW_NORM
PER_KNOB = """
{{ table() }}


def behaviour(rows, columns):
    knobs = settings_for(rows, columns)
    block, warps = knobs["block"], knobs["warps"]
    return RESULT
"""


def write_template(folder, result, knobs, body=PER_KNOB, more=""):
    """The variant `start`, whose template gives `result`."""
    (folder / "variants").mkdir(exist_ok=True)
    (folder / "variants" / "fake.py.j2").write_text(body.replace("RESULT", result))
    (folder / "variants" / "start.yaml").write_text(
        f"problem: {PROBLEM}\ntemplate: fake.py.j2\nknobs: {json.dumps(knobs)}\n{more}"
    )


class FakeGpu:
    def __init__(self, log, cards=1, pause_s=0, together=1):
        self.log, self.cards, self.pause_s = log, cards, pause_s
        self.together = together
        self.process_noise = 0.001
        self.random = random.Random(0)
        self.events = []

    def install(self, patch):
        def method(function):
            return lambda session, *args, **kwargs: function(session, *args, **kwargs)

        for name in ("trace", "verify", "time", "race", "time_gpu_alone", "break_down"):
            patch(Session, name, method(getattr(self, name)))
        patch(Session, "load", lambda session, path: Call(Trace()))
        patch(Session, "start", lambda session, role: None)
        patch(Session, "machine", property(lambda session: self.machine()))

    def machine(self):
        if not self.cards:
            return Machine("cpu", "CPU", 0, {})
        return Machine("nvidia", DEVICE, self.cards, {})

    def trials(self):
        """What each timed trial was, over all the processes that share the log."""
        return [json.loads(line) for line in self.log.read_text().splitlines()]

    def trace(self, session, path, case):
        does = self._behaviour(session, "trace", path, case)
        if does.get("fault") == "build":
            return CaseResult(case, [EXCEPTION("it does not compile")])
        compiled = Compiled("sm_90", str(does["code"]), "", 32, does.get("spills", 0), 0)
        if "instructions" in does:  # Only then is there enough to rank it by.
            assembly = "FADD R0, R0, R0\n" * does["instructions"]
            compiled = replace(compiled, assembly=assembly, occupancy=8, threads=128)
        return CaseResult(case, launches=[Launch("triton", "kernel", {}, (1,), compiled)])

    def verify(self, session, path, case, calls=2, ranked=True):
        does = self._behaviour(session, "verify", path, case)
        faults = {"wrong": MISMATCH, "hang": TIMEOUT, "build": EXCEPTION, "large": OUT_OF_MEMORY}
        fault = faults.get(does.get("fault"))
        return CaseResult(
            case, [fault(f"{path}:1: planted")] if fault else [], emulated="emulated" in does
        )

    def time(self, session, path, case, rule=None, ranked=True):
        does = self._behaviour(session, "time", path, case)
        time.sleep(self.pause_s)
        with self.log.open("a") as log:
            card = session._env["CUDA_VISIBLE_DEVICES"]
            log.write(json.dumps([case["rows"], str(does["code"]), os.getpid(), card]) + "\n")
        # Processes that share a search wait for each other, so that none can do it all alone.
        while len({pid for _, _, pid, _ in self.trials()}) < self.together:
            time.sleep(0.01)
        # A test that means to interrupt the search holds it half way.
        while len(self.trials()) >= HELD_AT and self.log.with_suffix(".hold").exists():
            time.sleep(0.01)
        return self._timing(
            session,
            does | {"ns": does.get("lucky_ns", does["ns"])},
            (rule or StopRule(30)).max_runs,
        )

    def race(self, session, paths, case, rounds):
        racers = [self._behaviour(session, "race", path, case) for path in paths]
        return [self._timing(session, does, rounds) for does in racers]

    def time_gpu_alone(self, session, path, case, ranked=True):
        does = self._behaviour(session, "time_gpu_alone", path, case)
        return does.get("gpu_ns", does["ns"])

    def break_down(self, session, path, case):
        does = self._behaviour(session, "break_down", path, case)
        if does.get("fault") == "profile":
            raise CallFailed(CRASH("planted"))
        return Breakdown(does.get("kernels", {"kernel": does["ns"]}), does.get("bytes", 0))

    def _behaviour(self, session, event, path, case):
        self.events.append((event, session, path, case))
        names = {}
        exec(path.read_text(), names)
        return names["behaviour"](**shape_of(case))

    def _timing(self, session, does, count):
        if does.get("fault") == "crash":
            raise CallFailed(CRASH("planted"))
        bias = vars(session).setdefault("bias", self.random.gauss(1, self.process_noise))
        samples = [does["ns"] * bias * self.random.gauss(1, 0.002) for _ in range(count)]
        return Timing(DEVICE, samples, 0, session.problem.rules.timer.name)


if __name__ == "__main__":
    FakeGpu(Path(sys.argv[1]), pause_s=0.05, together=int(sys.argv[2])).install(setattr)
    main(sys.argv[3:])
