"""PTX's mbarriers. An address is cut to 32 bits, whether it is generic or shared."""

from harness.emulate.threads.ptx.forms import Form, Operation


def _signal(it: Operation) -> str:
    first = int(it.has("arrive", "arrive_drop"))
    address, count = [*it.sources(first), "1"][:2]
    if it.has("expect_tx", "complete_tx"):
        figures = f"{first}, {'-' * it.has('complete_tx')}int({count})"
    else:
        figures = f"u32({count}), 0"
    signal = f"{{{figures}, {int(it.has('arrive_drop'))}}}"
    return f"{f'{it.at(0)} = ' * first}kettle_signal_mbarrier({address}, {signal}, {it.site()});"


def _test(it: Operation) -> str:
    """A state's lowest bit is its parity."""
    return f"{it.at(0)} = kettle_test_mbarrier({it.at(1)}, {it.at(2)}, {it.site()});"


def _arrive_after_copies(it: Operation) -> str:
    return f"kettle_arrive_after_copies({it.at(0)}, {int(it.has('noinc'))}, {it.site()});"


_OWN = "shared|shared::cta?.b64"
_ANY = "cta|cluster?.shared|shared::cta|shared::cluster?.b64"
FORMS = [
    Form(
        f"mbarrier.init.{_OWN}",
        "m a",
        lambda it: f"kettle_init_mbarrier({it.at(0)}, {it.at(1)}, {it.site()});",
    ),
    Form(
        f"mbarrier.inval.{_OWN}", "m", lambda it: f"kettle_drop_mbarrier({it.at(0)}, {it.site()});"
    ),
    Form(f"mbarrier.expect_tx|complete_tx.relaxed?.{_ANY}", "m a", _signal),
    Form(
        f"mbarrier.arrive|arrive_drop.expect_tx|noComplete?.release|relaxed?.{_ANY}",
        "d m a?",
        _signal,
    ),
    Form(
        f"mbarrier.test_wait|try_wait.parity?.acquire|relaxed?.cta|cluster?.{_OWN}",
        "d m a a?",
        _test,
    ),
    Form("mbarrier.pending_count.b64", "d a", lambda it: f"{it.at(0)} = {it.at(1)} >> 32;"),
    Form(f"cp.async.mbarrier.arrive.noinc?.{_OWN}", "m", _arrive_after_copies),
]
