"""How to reach one host, and how long to keep it."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class HostSpec:
    label: str
    command: tuple[str, ...] = ()
    """Runs the arguments that follow it on the host. A Modal sandbox has none."""
    modal_gpu: str | None = None
    """By Modal's name for it."""
    python: str = "python3"
    warm_s: float = 180
    """How long it is kept after the last command."""
    silence_s: float = 45
    """Each end gives up when it has not heard from the other for this long."""
    limit_s: float = 3600
    """The longest life of a sandbox."""
    check_first: bool = False
    """Whether to compile a file here before starting the host for it."""
    copy: int = 0
    """Tells apart the hosts of one `ADDRESS*COUNT`."""

    def without_secrets(self, text: str) -> str:
        """Hide Modal's token and the long words of a user's command, as any may be a token."""
        arguments = () if self.command[:1] == ("ssh",) else self.command[1:]
        words = {word for one in arguments for word in re.findall(r"[\w+.~-]{16,}", one)}
        text = re.sub(r"\ba[ks]-\w{16,}", "***", text)
        for word in sorted(words, key=len, reverse=True):
            text = text.replace(word, "***")
        return text
