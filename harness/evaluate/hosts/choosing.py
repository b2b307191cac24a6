"""Open the hosts that a command is to use."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from harness.errors import UsageError
from harness.evaluate.hosts.base import Host
from harness.evaluate.hosts.lines import Say
from harness.evaluate.hosts.local import HERE, can_run_here
from harness.evaluate.hosts.remote import RemoteHost
from harness.evaluate.hosts.settings import LOCAL, specs_of
from harness.workspace import Workspace

DEFAULT = "KETTLE_ON"
"""The default is a variable, since a file could come with a clone and spend the user's money."""


def default_host(needs_card: bool = True) -> str:
    """Return what stands for a missing `--on`. Work that needs no card stays here if it can."""
    return (os.environ.get(DEFAULT) if needs_card or not can_run_here() else None) or LOCAL


@contextmanager
def opened_hosts(
    on: str | Sequence[str] | None,
    workspace: Workspace,
    gpu: str,
    say: Say | None = None,
    needs_s: float = 0,
) -> Iterator[list[Host]]:
    """Yield the hosts that `on` names, for a file that is for `gpu`. None is started yet."""
    texts = [on] if isinstance(on, str) else on or [default_host()]
    specs = [spec for text in texts for spec in specs_of(text, workspace, gpu)]
    if len({spec and replace(spec, label="") for spec in specs}) < len(specs):
        raise UsageError("a host is named twice. For several of one kind, write HOST*COUNT.")
    say = say or (lambda text: None)
    with ExitStack() as stack:
        yield [
            stack.enter_context(closing(RemoteHost(spec, gpu, say, needs_s))) if spec else HERE
            for spec in specs
        ]


@contextmanager
def opened_host(
    on: str | None, workspace: Workspace, gpu: str, say: Say | None = None, needs_card: bool = True
) -> Iterator[Host]:
    """Yield one host. Of a default that names several, that is the first."""
    with opened_hosts(default_host(needs_card) if on is None else on, workspace, gpu, say) as hosts:
        if on is not None and hosts[1:]:
            raise UsageError("only `tune` can use several hosts. Name one.")
        yield hosts[0]
