"""Pick runs out of the ledger by their summaries."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from harness.errors import UsageError, shortlist, suggest
from harness.findings import Verdict
from harness.problems.timers import is_ranked
from harness.results.runs import RunMode
from harness.results.store import Entry, having, values_of

SHORTEST_PREFIX = 6


@dataclass(frozen=True)
class Filter:
    """What a run must match to be picked. A field left as None accepts every run."""

    target: str | None = None
    """A target's name or path, or the start of a source's hash or of a run's id."""
    problem: str | None = None
    device: str | None = None
    """A device's name, or else any part of one, in any letter case."""
    mode: RunMode | None = None
    verdict: Verdict | None = None
    since: datetime | None = None
    """The earliest time to pick, in UTC unless it has a time zone."""

    def apply(self, entries: list[Entry]) -> list[Entry]:
        if self.target:
            entries = (
                having(entries, "target", self.target)
                or by_prefix(entries, self.target)
                or having(entries, "target", _name_in_path(self.target))
            )
        for key in ("problem", "mode", "verdict"):
            if wanted := getattr(self, key):
                entries = having(entries, key, wanted)
        if self.since:
            in_utc = self.since.replace(tzinfo=None) - (self.since.utcoffset() or timedelta())
            earliest = in_utc.isoformat().encode()
            entries = [entry for entry in entries if entry.time >= earliest]
        return _on_device(entries, self.device) if self.device else entries

    def misspelling(self, entries: list[Entry]) -> str | None:
        """A sentence that corrects a name which is in no run at all, or None if all are known."""
        for key in ("target", "problem", "device"):
            if (
                entries
                and (name := getattr(self, key))
                and not Filter(**{key: name}).apply(entries)
            ):
                known = set(map(str, values_of(entries, key)))
                return f"no run has the {key} '{name}'. {suggest(name, known)}"
        return None


def by_prefix(entries: list[Entry], text: str) -> list[Entry]:
    """The runs of the source whose hash starts so, or else the run whose id does."""
    if len(text) < SHORTEST_PREFIX:
        return []
    return having(entries, "sha256", text, prefix=True) or having(entries, "id", text, prefix=True)


def ranking(entries: list[Entry], ledger: list[Entry]) -> list[Entry]:
    """The runs that the board would rank: public ones whose secret twin did not let them down."""
    secret = having(ledger, "secret", True)
    passed = {entry.id for entry in having(secret, "verdict", Verdict.PASS)}
    let_down = set(_upload_keys([entry for entry in secret if entry.id not in passed]))
    ranked = having(entries, "mode", "leaderboard") if let_down else []
    void = {
        entry.id
        for entry, upload in zip(ranked, _upload_keys(ranked), strict=True)
        if upload in let_down
    }
    return [entry for entry in having(entries, "secret", False) if entry.id not in void]


def _upload_keys(entries: list[Entry]) -> list[tuple[bytes, str]]:
    """The stages of one upload share their time and their name."""
    return list(zip((entry.time for entry in entries), values_of(entries, "target"), strict=True))


def by_score(entries: list[Entry]) -> list[Entry]:
    """The runs that have a score, fastest first."""
    scores = zip(values_of(entries, "score_ns"), entries, strict=True)
    scored = sorted((pair for pair in scores if type(pair[0]) in (int, float)), key=lambda p: p[0])
    entries = of_one_timer([entry for _, entry in scored])
    require_one_setting(entries)
    return entries


def unscored_passes(entries: list[Entry], scored: list[Entry]) -> int:
    """How many public runs passed where the scored ones ran, and have no score to rank them by."""
    for key in ("problem", "device", "mode"):
        entries = having(entries, key, values_of(scored[:1], key)[0]) if scored else []
    entries = having(having(entries, "verdict", Verdict.PASS), "secret", False)
    return len(having(entries, "score_ns", None))


def of_one_timer(entries: list[Entry]) -> list[Entry]:
    """Return the entries without the local runs whose times cannot be pooled with the others'.

    Of each board and device, the runs of one timer stay: the newest of a ranked stage, or else the
    newest of any.
    """
    local = having(entries, "mode", "local")
    if len(set(timers := values_of(local, "timer"))) < 2:
        return entries
    places = list(zip(values_of(local, "problem"), values_of(local, "device"), strict=True))
    runs = sorted(
        zip(local, places, timers, strict=True),
        key=lambda run: (is_ranked(run[2]), run[2] is not None, run[0].time),
    )
    chosen = {place: timer for _, place, timer in runs}
    others = {entry.id for entry, place, timer in runs if timer != chosen[place]}
    return [entry for entry in entries if entry.id not in others]


def require_one_setting(entries: list[Entry]) -> None:
    """Refuse runs whose times say nothing about each other."""
    for key in ("problem", "device", "mode"):
        first = values_of(entries[:1], key)
        if first and len(having(entries, key, first[0])) < len(entries):
            choices = shortlist(sorted(map(str, set(values_of(entries, key)))))
            raise UsageError(
                f"the runs have more than one {key}, and are never mixed. "
                f"Choose one with --{key}: {choices}."
            )


def _name_in_path(text: str) -> str:
    return Path(text).stem if Path(text).suffix in (".py", ".yaml", ".yml") else text


def _on_device(entries: list[Entry], text: str) -> list[Entry]:
    devices = values_of(entries, "device")
    names = {device: str(device).casefold() for device in set(devices)}
    exact = {device for device, name in names.items() if name == text.casefold()}
    wanted = exact or {device for device, name in names.items() if text.casefold() in name}
    return [entry for entry, device in zip(entries, devices, strict=True) if device in wanted]
