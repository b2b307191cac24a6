"""A rendered file carries a checksum of itself, which tells it from one that a person touched."""

import re

from harness.files import content_hash

UNSIGNED = "0" * 16

_CHECKSUM = re.compile(rb"(?<=checksum )[0-9a-f]{16}")


def signed(source: str) -> str:
    return _signed(source.encode()).decode()


def as_rendered(content: bytes) -> bytes:
    """Undo what a checkout does to line ends."""
    return content.replace(b"\r\n", b"\n")


def is_untouched(content: bytes) -> bool:
    content = as_rendered(content)
    return bool(_CHECKSUM.search(content)) and _signed(content) == content


def _signed(content: bytes) -> bytes:
    digest = content_hash(_CHECKSUM.sub(UNSIGNED.encode(), content, count=1))
    return _CHECKSUM.sub(digest[:16].encode(), content, count=1)
