"""The one word that the leaderboard refuses anywhere in a file, comments included."""

import re
from collections.abc import Iterator

BANNED_WORD = "stream"


def find_banned_word(text: str) -> Iterator[tuple[int, str]]:
    """The number, from 1, of each line that has the banned word, and the word that holds it."""
    # Only these breaks count, so that the numbers are an editor's.
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if BANNED_WORD in line.lower():
            words = re.findall(r"\w+", line)
            word = next(word for word in words if BANNED_WORD in word.lower())
            yield number, word if len(word) <= 60 else BANNED_WORD
