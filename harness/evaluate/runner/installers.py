"""A board's runner is thrown away after its job. This machine's packages must stay as they are."""

import re

from harness import trace
from harness.findings import Code, Severity
from harness.offtarget.callers import running_place

INSTALLS = Code(
    "installs-package",
    Severity.UNCHECKED,
    "The submission installs or removes a package. That would change this machine, so Kettle "
    "stopped the command.",
    "Install the package yourself, and let the file do so only if its import fails.",
)
_INSTALLER = re.compile(
    r"\b(pip[\d.]*|conda|(micro)?mamba|apt(-get)?)( +-\S+)*"
    r" +(install|uninstall|remove|upgrade)\b(?P<rest>[^;&|]*)"
)
_OWN_FOLDER = re.compile(r"\s(--target|-t|--dry-run)\b")


def refuse_installer(command: str) -> None:
    """Raise if a command would change the packages of this Python or this system."""
    for found in _INSTALLER.finditer(command):
        if not _OWN_FOLDER.search(found["rest"]):
            place = running_place()
            finding = INSTALLS(f"{place or 'The file'} runs `{found[0].strip()[:200]}`.", place)
            trace.report(finding)
            raise PermissionError(finding.message)
