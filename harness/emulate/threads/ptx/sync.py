"""PTX's barriers and fences."""

from harness.emulate.threads.engine.records import Scope
from harness.emulate.threads.ptx.forms import Form, Operation, nothing
from harness.emulate.threads.ptx.memory import SCOPE, SCOPES

_VOTES = {"popc": "votes.yes", "and": "votes.yes == votes.threads", "or": "votes.yes > 0"}


def _arrival(it: Operation, barrier: str, threads: str = "0", vote: str = "0") -> str:
    flags = {
        "arrives": not it.has("wait"),
        "waits": not it.has("arrive"),
        "releases": not it.has("relaxed"),
        "is_aligned": it.form.name == "bar" or it.has("aligned"),
    }
    fields = [barrier, f"u32({threads})", *(str(flag).lower() for flag in flags.values())]
    return f"kettle_barrier({{{', '.join(fields)}, bool({vote} & 1)}}, {it.site()})"


def _barrier(it: Operation) -> str:
    number, *threads = it.sources(0)
    return f"{_arrival(it, f'u32({number}) % CLUSTER_BARRIER', *threads)};"


def _barrier_with_vote(it: Operation) -> str:
    number, *threads, vote = it.sources()
    call = _arrival(it, f"u32({number}) % CLUSTER_BARRIER", threads[0] if threads else "0", vote)
    return f"Votes votes = {call}; {it.at(0)} = {_VOTES[it.which('popc|and|or')]};"


def _fence(it: Operation) -> str:
    scope = SCOPES.get(it.which(SCOPE), Scope.GPU)
    directions = (str(not it.has(other)).lower() for other in ("release", "acquire"))
    return f"kettle_fence({scope.name}, {', '.join(directions)});"


def _proxy_fence(it: Operation) -> str:
    return "" if it.has("global") else "kettle_fence_proxies();"


_RESTRICTED = "sync_restrict::shared::cta|sync_restrict::shared::cluster"
FORMS = [
    *(
        form
        for name in ("bar.cta?", "barrier.cta?.aligned?")
        for form in (
            Form(f"{name}.sync", "a a?", _barrier),
            Form(f"{name}.arrive", "a a", _barrier),
            Form(f"{name}.red.popc.u32", "d a a a?", _barrier_with_vote),
            Form(f"{name}.red.and|or.pred", "d a a a?", _barrier_with_vote),
        )
    ),
    *(
        Form(f"barrier.cluster.{x}.aligned?", "", lambda it: f"{_arrival(it, 'CLUSTER_BARRIER')};")
        for x in ("arrive.release|relaxed?", "wait.acquire?")
    ),
    Form(f"fence.sc|acq_rel|acquire|release?.{SCOPE}", "", _fence),
    Form("membar.cta|gl|sys", "", _fence),
    Form(f"fence.acquire|release.{_RESTRICTED}.cluster", "", _fence),
    Form(f"fence.proxy.tensormap::generic.acquire|release.{SCOPE}", "m? a?", _fence),
    Form("fence.proxy.async.global|shared::cta|shared::cluster?", "", _proxy_fence),
    Form(f"fence.proxy.async::generic.acquire|release.{_RESTRICTED}.cluster", "", _proxy_fence),
    # A cluster's barrier makes an mbarrier's set-up known here, with or without this.
    Form("fence.mbarrier_init.release.cluster", "", nothing),
    Form("griddepcontrol.launch_dependents", "", lambda _: "kettle_let_dependents_start();"),
    Form("griddepcontrol.wait", "", lambda _: "kettle_wait_for_launches();"),
    # Hints.
    Form("nanosleep.u32", "a", nothing),
    Form("pmevent.mask?", "i", nothing),
    Form("setmaxnreg.inc|dec.sync.aligned.u32", "i", nothing),
]
