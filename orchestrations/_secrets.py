"""Keeping keys out of the text of errors, which is stored, shown and sent to models."""

import os
import re
from collections.abc import Iterable

_KEY = re.compile(r"\bsk-[\w*.-]{8,}")
_SECRET_NAMES = ("KEY", "TOKEN", "SECRET", "PASSWORD")
# Masking a shorter one would mangle ordinary words.
_SHORTEST_GIVEN = 6
_SHORTEST_GUESSED = 8


def masked(text: str, secrets: Iterable[str] = ()) -> str:
    """Without `secrets`, the values of variables that are named like one, and what looks like a key."""
    guessed = (value.strip() for name, value in os.environ.items() if name.upper().endswith(_SECRET_NAMES))
    # Word by word: an error may quote a token without its "Bearer", or with its line break escaped.
    known = {word for secret in secrets for word in secret.split() if len(word) >= _SHORTEST_GIVEN} - {"Bearer"}
    known |= {value for value in guessed if len(value) >= _SHORTEST_GUESSED}
    for secret in sorted(known, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _KEY.sub("***", text)
