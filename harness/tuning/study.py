"""One search's trials, as an Optuna study that several processes may share."""

import json
import os
import socket
import time
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

import optuna
import psutil
from optuna.trial import FrozenTrial, TrialState, create_trial

from harness.errors import UsageError
from harness.files import content_hash
from harness.tuning.space import Axes, Point
from harness.tuning.storage import Database

FORMAT = 1
CLAIM_S = 600
"""How long another machine's unfinished trial is left to it."""
_TRIALS_A_READ = 32
"""At least this often, look for others' results and for claims that have lapsed."""


class Status(StrEnum):
    TIMED = "timed"
    PROPOSED = "proposed"
    """Written out for upload. Its time comes from the ledger."""
    DUPLICATE = "duplicate"
    REJECTED = "rejected"
    """It does not compile, or it spills."""
    FAILED = "failed"
    """Wrong, crashed or hung."""


@dataclass(frozen=True)
class Result:
    status: Status
    time_ns: float | None = None
    code: str | None = None
    """A hash that is equal for candidates that would make the GPU do the same."""
    reason: str = ""


class Study:
    def __init__(self, database: Database, identity: dict[str, Any], axes: Axes) -> None:
        """Start the study of `identity`, which is all that the times depend on, or resume it."""
        self._database, self._storage, self._axes = database, database.storage, axes
        identity = {**identity, "axes": axes}
        name = "kettle-" + content_hash(json.dumps(identity).encode())[:24]
        with database.explaining_errors():
            study = optuna.create_study(storage=self._storage, study_name=name, load_if_exists=True)
            self._id = self._storage.get_study_id_from_name(name)
            stored = study.user_attrs.get("kettle")
            if stored is None:
                study.set_user_attr("kettle", {"format": FORMAT, **identity})
        if stored and stored["format"] != FORMAT:
            raise UsageError(
                f"this search is stored in format {stored['format']}, and this Kettle reads "
                f"{FORMAT}. Upgrade it, or give another --storage."
            )
        self.finished: dict[Point, Result] = {}
        self.claimed: dict[Point, int] = {}
        """The points that some live process is trying, each with its first trial's number."""
        self._read: set[int] = set()
        self.refresh()

    @property
    def trials(self) -> int:
        return len(self.finished) + len(self.claimed)

    def refresh(self) -> None:
        with self._database.explaining_errors():
            trials = self._storage.get_all_trials(self._id, deepcopy=False)
        running, self._count = [], len(trials)
        for trial in trials:
            if trial.state == TrialState.RUNNING:
                running.append(trial)
            elif trial.state != TrialState.FAIL and trial.number not in self._read:
                self._read.add(trial.number)
                stored = trial.user_attrs["result"]
                result = Result(**stored | {"status": Status(stored["status"])})
                self.finished.setdefault(self._point(trial), result)
        self.claimed = {}
        for trial in running:
            if self._point(trial) not in self.finished and _is_live(trial.user_attrs["claim"]):
                self.claimed.setdefault(self._point(trial), trial.number)

    def claim(self, point: Point) -> int | None:
        """Start a trial of the point and return its id, or None if another process came first."""
        knobs = dict(zip(self._axes, point, strict=True))
        owner = {"host": socket.gethostname(), "pid": os.getpid(), "time": time.time()}
        # As Optuna's params, each knob would cost several trips to the database.
        trial = create_trial(state=TrialState.RUNNING, user_attrs={"knobs": knobs, "claim": owner})
        with self._database.explaining_errors():
            trial_id = self._storage.create_new_trial(self._id, trial)
            number = self._storage.get_trial_number_from_id(trial_id)
        # Reading costs more than writing, and is needless if no other process has made a trial.
        is_free = point not in self.claimed and point not in self.finished
        if is_free and number == self._count and number % _TRIALS_A_READ:
            self._count += 1
            self.claimed[point] = number
        else:
            self.refresh()
        if self.claimed.get(point) == number:
            return trial_id
        self.release(trial_id)
        return None

    def release(self, trial_id: int) -> None:
        """Give up an unfinished trial, so that its point can be tried again."""
        with self._database.explaining_errors():
            self._storage.set_trial_state_values(trial_id, TrialState.FAIL)

    def finish(self, trial_id: int, point: Point, result: Result) -> None:
        with self._database.explaining_errors():
            self._storage.set_trial_user_attr(trial_id, "result", asdict(result))
            if result.time_ns:
                self._storage.set_trial_state_values(
                    trial_id, TrialState.COMPLETE, [result.time_ns]
                )
            else:
                self._storage.set_trial_state_values(trial_id, TrialState.PRUNED)
        self.claimed.pop(point, None)
        self.finished.setdefault(point, result)

    def _point(self, trial: FrozenTrial) -> Point:
        return tuple(trial.user_attrs["knobs"][key] for key in self._axes)


def _is_live(claim: dict[str, Any]) -> bool:
    is_gone = claim["host"] == socket.gethostname() and not psutil.pid_exists(claim["pid"])
    return not is_gone and time.time() - claim["time"] < CLAIM_S
