"""A stored source as a target."""

from harness.errors import NoSuchTarget, UsageError, shortlist
from harness.problems import find_problem, recorded_problem
from harness.results.history import Filter, by_prefix
from harness.results.store import Entry, having, scan, source_path, stored_source, values_of
from harness.targets import Target, resolve_target, source_target
from harness.workspace import Workspace


def current_or_recorded(text: str, workspace: Workspace, problem: str | None = None) -> Target:
    """The file that `text` names, or else the one source that the ledger knows by it."""
    try:
        return resolve_target(text, workspace, problem)
    except NoSuchTarget:
        ledger = scan(workspace)
        if not (entries := Filter(target=text).apply(ledger.entries)):
            raise
    sha256 = _one_source(text, entries)
    runs = list(ledger.load(having(entries, "sha256", sha256)[-1:], samples=False))
    if not runs:
        raise UsageError(f"the run of {text} cannot be read: {ledger.skipped[-1]}.")
    [run] = runs
    if problem:
        board = find_problem(problem, workspace=workspace)
    else:
        board = recorded_problem(run.problem, run.problem_address, workspace)
    name = f"{run.target}@{sha256[:8]}" if by_prefix(entries, text) else run.target
    source, path = stored_source(workspace, sha256), source_path(workspace, sha256)
    gpu = run.gpu or (None if run.mode == "local" else run.device)
    return source_target(name, path, source, board, gpu, workspace)


def _one_source(text: str, entries: list[Entry]) -> str:
    sources = list(filter(None, dict.fromkeys(values_of(entries[::-1], "sha256"))))
    if not sources:
        raise UsageError(
            f"{text} was imported from a report, which holds no source. "
            "Import it again with --target and the file that earned it."
        )
    if len(sources) > 1:
        hashes = shortlist([sha256[:12] for sha256 in sources])
        raise UsageError(f"the ledger has several sources for {text}. Give one's hash: {hashes}.")
    return sources[0]
