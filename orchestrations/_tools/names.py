"""Tool names that every server takes."""

import re
import unicodedata
from collections.abc import Iterable
from hashlib import blake2b

from runtime_core import ConfigurationError

_LONGEST = 64


def check_name(name: str) -> None:
    if not re.fullmatch(rf"[A-Za-z0-9_-]{{1,{_LONGEST}}}", name):
        raise ConfigurationError(f"Models take no tool called {name!r}: pass name= with up to 64 of A-Z, 0-9, _ and -.")


def legal_names(prefix: str, names: Iterable[str]) -> dict[str, str]:
    """A legal tool name for each name. One that needs no change is kept, and no two collide."""
    stems = {name: prefix + _stem(name) for name in names}
    taken = list(stems.values())
    return {
        name: stem
        if len(stem) <= _LONGEST
        and (stem == prefix + name or (taken.count(stem) == 1 and name.isascii() and stem != prefix))
        else f"{stem[: _LONGEST - 9].rstrip('_')}_{blake2b(name.encode(), digest_size=4).hexdigest()}"
        for name, stem in stems.items()
    }


def _stem(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return plain if re.fullmatch(r"[\w-]+", plain) else re.sub(r"[^\w-]+", "_", plain).strip("_")
