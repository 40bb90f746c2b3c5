"""The one script that runs every batch, put together from the files in lua/."""

import re
from functools import cache
from hashlib import sha1
from importlib.resources import files

from runtime_core._envelope import FORMAT
from runtime_core._writes import DEDUPLICATION_MS, TOMBSTONE_MS

from ._keys import KEYS, SHARDS, Keys

_PARTS = ("prelude", "mail", "leases", "logs", "documents", "scopes", "writes", "turns", "claim", "fleet", "batch")


@cache
def _body() -> str:
    return "\n".join((files(__package__) / "lua" / f"{part}.lua").read_text("utf-8") for part in _PARTS)


class Script:
    """A full Redis still runs the `draining` variant, so that accepted work can finish."""

    def __init__(self, keys: Keys, *, draining: bool, replicated: bool = False) -> None:
        # Keys are written in, not declared: every run of the script would allocate an upvalue for each.
        body = re.sub(rf"\b(?:{'|'.join(KEYS)})\b", lambda name: f"'{keys[name[0]]}'", _body())
        constants = {"FORMAT": f"'{FORMAT}'", "SHARDS": f"'{SHARDS}'"}
        constants |= {"DEDUPLICATION_MS": str(DEDUPLICATION_MS), "TOMBSTONE_MS": str(TOMBSTONE_MS)}
        constants["REPLICATED"] = str(replicated).lower()
        header = "#!lua flags=allow-oom" if draining else "#!lua"
        declarations = f"local {', '.join(constants)} = {', '.join(constants.values())}"
        self.source = f"{header}\n{declarations}\n{body}"
        self.sha = sha1(self.source.encode(), usedforsecurity=False).hexdigest()
