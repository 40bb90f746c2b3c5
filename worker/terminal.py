"""Text from users, models and tools stays text on a terminal."""

import re

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With control characters written out. Give rich the result as a `Text`, never as markup."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """For a name, a table's cell or an error, where a line break could pass for output of our own."""
    return printable(" ".join(text.split()))
