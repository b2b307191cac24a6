"""The most that a board takes. A larger file is refused before anything parses or runs it."""

from harness.findings import Code, Finding, Severity

FILE_SIZE = Code(
    "file-size",
    Severity.ERROR,
    "The file is empty or larger than 1,000,000 bytes, or too large for a GPU that GitHub runs.",
    "Cut the file. On those GPUs, that leaves about 200 kB of code or 50 kB of base64.",
)

MAX_BYTES = 1_000_000


def past_the_servers_limit(name: str, source: bytes) -> Finding | None:
    if len(source) <= MAX_BYTES:
        return None
    return FILE_SIZE(f"{name} has {len(source):,} bytes. Cut it to {MAX_BYTES:,} or fewer.")
