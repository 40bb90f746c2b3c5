"""Writes that land together or not at all."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import Any, TypeAlias

from ._addresses import AgentId, TopicId, check_text, check_type
from ._codec import pack
from ._encoder import Encoder, OutgoingMessage
from ._envelope import FORMAT, Envelope, new_id
from ._errors import ConfigurationError
from ._writes import (
    NUDGE,
    Add,
    Append,
    Cancel,
    DeleteScope,
    Guard,
    Later,
    OpenScope,
    Put,
    Remove,
    Require,
    Write,
    known_scope,
    milliseconds,
)

LONGEST_DELAY = 1e15
"""In seconds. As milliseconds, it still fits in 64 bits."""

ToWrites: TypeAlias = Callable[[Sequence[OutgoingMessage]], Awaitable[list[Write]]]
"""Passes messages through the runtime's intervention handlers, and gives the writes that deliver them."""


def _check_delay(delay: float) -> float:
    if not 0 <= delay <= LONGEST_DELAY:
        raise ConfigurationError(
            f"A delay must be a finite number of seconds, from 0 to {LONGEST_DELAY:g}, not {delay}."
        )
    return delay


class Effects:
    """A turn's effects (`ctx.effects`) land at its commit; a client's land at `runtime.apply()`.

    Whatever the order of the calls, messages leave after the other writes, and timers are set last.
    A mark is any `scope/name`. Cancelling it stops the messages that carry it and the work they caused.

    In a namespace of several shards, the effects on one shard land together, and those on the others follow, each once.
    All conditions must then be on one shard. Where a method takes a document's `scope`, give the one that it was put
    with, or "" if it has none: that saves a search of every shard, and a timer's conditions need it.
    """

    def __init__(self, post: Encoder, sender: str = "", marks: Sequence[str] = ()) -> None:
        self._encoder = post  # 1.0 published this parameter's name
        self._sender = sender
        self._marks = marks
        self._messages: list[OutgoingMessage] = []
        self._writes: list[Write] = []
        self._required: list[Require] = []
        self._uncancelled: list[str] = []
        self._scheduled: list[tuple[str, float, Effects]] = []

    def tell(
        self,
        message: Any,
        to: AgentId | TopicId,
        *,
        message_id: str | None = None,
        delay: float = 0.0,
        reply_to: AgentId | None = None,
        mark: str | Sequence[str] | None = None,
        detached: bool = False,
        steps: Mapping[str, bytes] | None = None,
    ) -> str:
        """Send one way to an actor, or publish to a topic. Returns the message's id.

        Args:
            message_id: A second message with this id, to the same address within 24 hours, is dropped.
            reply_to: This actor gets an `Outcome` from each recipient.
            mark: One or several, added to the marks that the message inherits from this turn.
            detached: Inherit no marks.
            steps: Results that the recipient's turn starts with in its journal.
        """
        if not isinstance(to, AgentId | TopicId):
            raise ConfigurationError(f"A message goes to an AgentId or a TopicId, not to {to!r}.")
        if reply_to is not None and not isinstance(reply_to, AgentId):
            raise ConfigurationError(f"reply_to must be an AgentId, not {reply_to!r}.")
        if message_id is not None:
            check_text(message_id, "A message id")
        added: Any = () if mark is None else mark if isinstance(mark, list | tuple) else [mark]
        for each in added:
            check_text(each, "A mark")
        inherited = () if detached else self._marks
        name, payload = self._encoder.types.encode(message)
        direct = isinstance(to, AgentId)
        envelope = Envelope(
            FORMAT,
            message_id or new_id(),
            "send" if direct else "publish",
            name,
            payload,
            self._sender,
            self._encoder.trace_context(),
            "" if direct else str(to),
            str(reply_to) if reply_to else "",
            inherited if reply_to else (),
            steps=dict(steps) if steps else None,
        )
        marks = [*inherited, *added] if mark else inherited
        dedupe = f"{envelope.kind}:{len(message_id)}:{message_id}:{to}" if message_id else ""
        return self._add(
            OutgoingMessage(to, envelope, self._encoder.encode(envelope), marks, dedupe, _check_delay(delay))
        )

    def _nudge(self, message: Any, to: AgentId) -> None:
        self.tell(message, to, detached=True)
        self._messages[-1] = self._messages[-1]._replace(dedupe=NUDGE)

    def append(self, scope: str, log: str, entry: Any) -> None:
        """Add plain data to a log. Its entries are numbered from 1."""
        self._write(self._entry(scope, log, entry))

    def _add_to_counters(self, scope: str, counters: str, key: str, amounts: Mapping[str, float]) -> None:
        """Add each amount to its total under `key`, in the scope's set of counters with this name."""
        check_type(scope, "A scope")
        for name in (counters, key, *amounts):
            check_text(name, "A counter's name")
        if not all(type(amount) in (int, float) and abs(amount) <= 2**53 for amount in amounts.values()):
            raise ConfigurationError(f"Counters take numbers up to 2**53, not {amounts!r}.")
        if amounts:
            self._write(Add(scope, counters, key, dict(amounts)))

    def put_document(
        self, kind: str, id: str, body: Any, *, scope: str = "", tags: Mapping[str, str] | None = None
    ) -> None:
        """Store plain data. It is deleted with `scope`, and found by its tags, except those starting with `_`."""
        check_type(kind, "A document kind")
        check_text(id, "A document id")
        if scope:
            check_type(scope, "A scope")
        if tags and not all(map(isinstance, (*tags, *tags.values()), repeat(str))):
            raise ConfigurationError(f"Tags and their values must be text, not {tags!r}.")
        data = self._encoder.limits._fit(pack(body, "the document"), "The document")
        self._write(Put(kind, id, scope, dict(tags or {}), data))

    def delete_document(self, kind: str, id: str, *, scope: str | None = None) -> None:
        check_type(kind, "A document kind")
        check_text(id, "A document id")
        self._write(Remove(kind, id, known_scope(scope)))

    def cancel(self, mark: str) -> None:
        """Cancel all work that carries the mark, now and later, until the mark's scope is deleted."""
        check_text(mark, "A mark")
        self._write(Cancel(mark))

    def delete_scope(self, scope: str) -> None:
        """Delete its actors, mail, logs, counters, documents and timers. For 24 hours, mail for it is refused."""
        check_type(scope, "A scope")
        self._write(DeleteScope(scope))

    def open_scope(self, scope: str) -> None:
        """Let a deleted scope be used again."""
        check_type(scope, "A scope")
        self._write(OpenScope(scope))

    def require(
        self, kind: str, id: str, tags: Mapping[str, str] | None = None, *, holds: bool = True, scope: str | None = None
    ) -> None:
        """Land only if the document exists with these tags or, with `holds=False`, only if not."""
        self._required.append(Require(kind, id, dict(tags or {}), holds, known_scope(scope)))

    def require_uncancelled(self, mark: str) -> None:
        self._uncancelled.append(mark)

    def later(self, scope: str, delay: float) -> "Effects":
        """Effects that land after `delay` seconds, if their conditions hold and `scope` still exists."""
        check_type(scope, "A scope")
        effects = Effects(self._encoder, self._sender, self._marks)
        self._scheduled.append((scope, _check_delay(delay), effects))
        return effects

    @contextmanager
    def _savepoint(self) -> Iterator[None]:
        """If the block raises, all that it added to these effects is taken back. Do not await inside it."""
        restore = self._snapshot()
        try:
            yield
        except BaseException:
            restore()
            raise

    def _snapshot(self) -> Callable[[], None]:
        """Returns a function that puts these effects back as they are now."""
        parts: list[list[Any]] = [self._messages, self._writes, self._required, self._uncancelled, self._scheduled]
        lengths = [len(part) for part in parts]
        timers = [effects._snapshot() for _, _, effects in self._scheduled]

        def restore() -> None:
            for part, length in zip(parts, lengths, strict=True):
                del part[length:]
            for restore_timer in timers:
                restore_timer()

        return restore

    def _write(self, write: Write) -> None:
        self._writes.append(write)

    def _add(self, outgoing: OutgoingMessage) -> str:
        self._messages.append(outgoing)
        return outgoing.envelope.id

    def _entry(self, scope: str, log: str, entry: Any, keep: float = 0.0) -> Append:
        check_type(scope, "A scope")
        check_text(log, "A log's name")
        data = self._encoder.limits._fit(pack(entry, "the log entry"), "The log entry")
        return Append(scope, log, data, milliseconds(_check_delay(keep)) if keep else 0)

    def _guard(self) -> Guard:
        return Guard(self._required, self._uncancelled)

    async def _seal(self, to_writes: ToWrites) -> list[Write]:
        writes = self._writes + await to_writes(self._messages)
        for scope, delay, effects in self._scheduled:
            writes.append(Later(scope, milliseconds(delay), effects._guard(), await effects._seal(to_writes)))
        return writes
