"""What a turn or a client can change, as the flat tuples that both brokers apply.

Actors are `type/key`, marks are `scope/name`, and times are milliseconds. The last field names the
write. Timers store these tuples, so their layout is part of the storage format.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

DEDUPLICATION_MS = 24 * 3600 * 1000
TOMBSTONE_MS = 24 * 3600 * 1000
LARGEST_READ = 512 * 1024
"""One read of a log takes no further entry once it has this many bytes."""
USUAL_COST = 1024
"""Of a turn in the lane of scopes that have no route."""

# In place of a document's scope, which has no '/' and is empty if there is none. They matter only with several shards.
ANYWHERE = "/"
"""Its scope is not known, so every shard may have to be asked."""
REGISTERED = "/registered"
"""Its scope is not known, but every document of its kind was created under this condition, which registers its id."""


class Require(NamedTuple):
    """A condition: the document exists and has these tags (or, if not `holds`, the opposite).

    If an `early` one is on another shard than the rest of its guard, it is checked just before them.
    """

    kind: str
    id: str
    tags: Mapping[str, str]
    holds: bool
    scope: str = ANYWHERE
    early: bool = False


class Guard(NamedTuple):
    """All that must be true for a list of writes to be applied."""

    documents: Sequence[Require] = ()
    uncancelled: Sequence[str] = ()


NUDGE = "nudge"
"""As a mail's `dedupe`: it is dropped if the mailbox has a second message, whose turn cannot have begun yet."""


class Mail(NamedTuple):
    actor: str
    envelope: bytes
    marks: Sequence[str] = ()
    dedupe: str = ""
    op: str = "mail"


class Broadcast(NamedTuple):
    topic_type: str
    source: str
    envelope: bytes
    marks: Sequence[str] = ()
    dedupe: str = ""
    sender: str = ""
    op: str = "broadcast"


class CallReply(NamedTuple):
    """The answer to a call, for a process or else for an actor's journal."""

    process: str
    actor: str
    call_id: str
    envelope: bytes
    op: str = "reply"


class Append(NamedTuple):
    scope: str
    log: str
    entry: bytes
    keep: int = 0  # for how long; 0 is as long as the scope
    op: str = "append"


class Add(NamedTuple):
    scope: str
    counters: str
    key: str
    amounts: Mapping[str, float]
    op: str = "add"


class Put(NamedTuple):
    kind: str
    id: str
    scope: str
    tags: Mapping[str, str]
    body: bytes
    op: str = "put"


class Remove(NamedTuple):
    kind: str
    id: str
    scope: str = ANYWHERE
    op: str = "remove"


class Cancel(NamedTuple):
    mark: str
    op: str = "cancel"


class OpenScope(NamedTuple):
    scope: str
    op: str = "open_scope"


class DeleteScope(NamedTuple):
    scope: str
    op: str = "delete_scope"


class SetState(NamedTuple):
    actor: str
    state: bytes
    op: str = "set_state"


class Route(NamedTuple):
    """How the scope's actors wait for their turns from now on.

    Lanes that all have work are served in inverse proportion to their costs. With a version, the actors of the type
    `family`, and of the types `family.*`, wait for hosts of that version.
    """

    scope: str
    lane: str = ""
    cost: int = USUAL_COST
    version: str = ""
    family: str = ""
    op: str = "route"

    def queue_of(self, type: str) -> str:
        return queue_name(type, self.version if f"{type}.".startswith(f"{self.family}.") else None)


def queue_name(type: str, version: str | None) -> str:
    return f"{type}/{version}" if version else type


class Subscribe(NamedTuple):
    id: str
    present: bool
    op: str = "subscribe"


class Later(NamedTuple):
    scope: str
    delay: int
    guard: Guard
    writes: Sequence["Write"]
    op: str = "later"


Write: TypeAlias = (
    Mail
    | Broadcast
    | CallReply
    | Append
    | Add
    | Put
    | Remove
    | Cancel
    | OpenScope
    | DeleteScope
    | SetState
    | Route
    | Subscribe
    | Later
)


def known_scope(scope: str | None) -> str:
    return ANYWHERE if scope is None else scope


def milliseconds(seconds: float) -> int:
    return -int(-seconds * 1000 // 1)
