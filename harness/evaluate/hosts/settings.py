"""Read what `--on` names: an address, or a host in the workspace's hosts.yaml."""

import re
import shlex
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, model_validator

from harness.durations import parse_duration
from harness.errors import UsageError, suggest
from harness.evaluate.hosts.spec import HostSpec
from harness.gpus import nearest_gpu
from harness.problems.folder_files import read
from harness.workspace import Workspace

LOCAL = "local"
MOST_COPIES = 64
# Without the "!", Modal may supply an H200.
_MODAL_GPUS = {"B200": "B200", "H100": "H100!", "A100": "A100-80GB", "L4": "L4", "T4": "T4"}
_LONGEST_S = 86400
_SSH = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<name>\w[\w.-]*)|\[(?P<ipv6>[\w:.%]+)\])"
    r"(?::(?P<port>\d+))?(?:/|(?P<python>/.+))?"
)
_FORMS = "modal, modal:B200, ssh://user@box or exec:COMMAND"


class _Options(BaseModel, extra="forbid"):
    warm: str | float | None = None
    silence: str | float | None = None
    limit: str | float | None = None
    check_first: bool | None = None


class _Named(_Options):
    address: str
    python: str | None = None


class _HostsFile(_Options):
    hosts: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _may_be_empty(cls, content: Any) -> Any:
        return content or {}


def specs_of(text: str, workspace: Workspace, gpu: str) -> list[HostSpec | None]:
    """Return the hosts that one `--on` names, for a file that is for `gpu`. None is this one."""
    path = workspace.hosts_file
    stored = read(path, _HostsFile) if path.exists() else _HostsFile()
    names = stored.hosts or {}
    name, count = _counted(text.strip())
    own = _named(names[name], f"{path}: {name}") if name in names else _Named(address=name)
    address, each = _counted(own.address.strip())
    if not 1 <= count * each <= MOST_COPIES:
        raise UsageError(f"the number after * must be from 1 to {MOST_COPIES}.")
    if address == LOCAL:
        return [None]
    if not (spec := _parsed(address, gpu)):
        # It is not quoted, as a mistyped address may hold a secret.
        if name in names:
            raise UsageError(f"{path}: the address of {name} must be {_FORMS}.")
        advice = f" {suggest(address, names)}" if names and address.isidentifier() else ""
        raise UsageError(f"unknown host. Give {_FORMS}, or a name from {path}.{advice}")
    spec = _with(_with(spec, stored), own)
    spec = replace(spec, label=name if name in names else spec.label)
    spec = replace(spec, python=own.python or spec.python)
    others = [
        replace(spec, label=f"{spec.label} #{copy + 1}", copy=copy, warm_s=0)
        for copy in range(1, count * each)
    ]
    return [spec, *others]


def _counted(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(.*?) ?\* ?(\d{1,9})", text, re.DOTALL)
    return (found[1], int(found[2])) if found else (text, 1)


def _named(entry: Any, place: str) -> _Named:
    values = {"address": entry} if isinstance(entry, str) else entry
    for key in values if isinstance(values, dict) else ():
        if key not in _Named.model_fields:
            raise UsageError(f"{place}: unknown key '{key}'. {suggest(key, _Named.model_fields)}")
    try:
        return _Named.model_validate(values)
    except ValueError:
        raise UsageError(f"{place} must be an address, or settings with an `address`.") from None


def _with(spec: HostSpec, options: _Options) -> HostSpec:
    changes: dict[str, Any] = {}
    for name, least_s in (("warm", 0), ("silence", 1), ("limit", 60)):
        if (given := getattr(options, name)) is not None:
            seconds = changes[f"{name}_s"] = parse_duration(str(given)) if given else 0
            if not least_s <= seconds <= _LONGEST_S:
                raise UsageError(f"a host's `{name}` must be from {least_s} s to 24 h.")
    if options.check_first is not None:
        changes["check_first"] = options.check_first
    return replace(spec, **changes)


def _parsed(address: str, gpu: str) -> HostSpec | None:
    kind, _, rest = address.partition(":")
    if kind == "modal":
        return _modal(rest, gpu)
    if kind == "ssh":
        return _ssh(address)
    return _exec(rest) if kind == "exec" else None


def _modal(named: str, boards_gpu: str) -> HostSpec:
    gpu = named.upper() or nearest_gpu(boards_gpu).name
    if gpu not in _MODAL_GPUS:
        choices = ", ".join(f"modal:{name}" for name in _MODAL_GPUS)
        raise UsageError(f"Kettle cannot rent the GPU '{gpu}' from Modal. Choose from {choices}.")
    return HostSpec(f"modal:{gpu}", modal_gpu=_MODAL_GPUS[gpu], check_first=True)


def _ssh(address: str) -> HostSpec:
    if not (found := _SSH.fullmatch(address)):
        raise UsageError(
            "write an ssh host as ssh://[USER@]NAME[:PORT][/PATH/TO/PYTHON], with no password."
        )
    options = [*(["-l", found["user"]] if found["user"] else [])]
    options += ["-p", found["port"]] if found["port"] else []
    python = re.sub(r"^/~/", "~/", found["python"] or HostSpec.python)
    command = ("ssh", "-T", *options, "--", found["name"] or found["ipv6"])
    return HostSpec(address.removesuffix(found["python"] or ""), command, python=python)


def _exec(line: str) -> HostSpec:
    try:
        words = shlex.split(line.replace("\N{NO-BREAK SPACE}", " "))  # as copied from a web page
    except ValueError as error:
        raise UsageError(f"the command after exec: cannot be read: {error}.") from None
    if not words or "=" in words[0]:
        raise UsageError("exec: needs a program, as in 'exec:srun --gpus 1'.")
    return HostSpec(f"exec:{words[0]}", tuple(words))
