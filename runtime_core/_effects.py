"""Writes that land together or not at all."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._addresses import AgentId, TopicId, check_text, check_type
from ._codec import pack
from ._envelope import FORMAT, Envelope, new_id
from ._errors import ConfigurationError
from ._post import Letter
from ._writes import Append, Cancel, DeleteScope, Guard, Later, OpenScope, Put, Remove, Require, Write, milliseconds

if TYPE_CHECKING:
    from ._post import Post


def _check_delay(delay: float) -> float:
    if not 0 <= delay < math.inf:
        raise ConfigurationError(f"A delay must be a finite number of seconds, 0 or more, not {delay}.")
    return delay


class Effects:
    """A turn's effects (`ctx.effects`) land at its commit; a client's land at `runtime.apply()`.

    Whatever the order of the calls, messages leave after the other writes, and timers are set last.
    A mark is any `scope/name`. Cancelling it stops the messages that carry it and the work they caused.
    """

    def __init__(self, post: "Post", sender: str = "", marks: Sequence[str] = ()) -> None:
        self._post = post
        self._sender = sender
        self._marks = marks
        self._letters: list[Letter] = []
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
        mark: str | None = None,
        detached: bool = False,
        steps: Mapping[str, bytes] | None = None,
    ) -> str:
        """Send one way to an actor, or publish to a topic. Returns the message's id.

        Args:
            message_id: A second message with this id, to the same address within 24 hours, is dropped.
            reply_to: This actor gets an `Outcome` from each recipient.
            mark: Added to the marks that the message inherits from this turn.
            detached: Inherit no marks.
            steps: Results that the recipient's turn starts with in its journal.
        """
        if not isinstance(to, AgentId | TopicId):
            raise ConfigurationError(f"A message goes to an AgentId or a TopicId, not to {to!r}.")
        if reply_to is not None and not isinstance(reply_to, AgentId):
            raise ConfigurationError(f"reply_to must be an AgentId, not {reply_to!r}.")
        if message_id is not None:
            check_text(message_id, "A message id")
        if mark is not None:
            check_text(mark, "A mark")
        inherited = () if detached else self._marks
        name, payload = self._post.types.encode(message)
        direct = isinstance(to, AgentId)
        envelope = Envelope(
            FORMAT,
            message_id or new_id(),
            "send" if direct else "publish",
            name,
            payload,
            self._sender,
            self._post.trace(),
            "" if direct else str(to),
            str(reply_to) if reply_to else "",
            inherited if reply_to else (),
            steps=dict(steps) if steps else None,
        )
        marks = [*inherited, mark] if mark else inherited
        dedupe = f"{envelope.kind}:{len(message_id)}:{message_id}:{to}" if message_id else ""
        return self._add(Letter(to, envelope, self._post.encode(envelope), marks, dedupe, _check_delay(delay)))

    def append(self, scope: str, log: str, entry: Any) -> None:
        """Add plain data to a log. Its entries are numbered from 1."""
        self._write(self._entry(scope, log, entry))

    def put_document(
        self, kind: str, id: str, body: Any, *, scope: str = "", tags: Mapping[str, str] | None = None
    ) -> None:
        """Store plain data. It is deleted with `scope`, and found by its tags, except those starting with `_`."""
        check_type(kind, "A document kind")
        check_text(id, "A document id")
        if scope:
            check_type(scope, "A scope")
        if tags and not all(isinstance(text, str) for pair in tags.items() for text in pair):
            raise ConfigurationError(f"Tags and their values must be text, not {tags!r}.")
        data = self._post.limits._fit(pack(body, "the document"), "The document")
        self._write(Put(kind, id, scope, dict(tags or {}), data))

    def delete_document(self, kind: str, id: str) -> None:
        check_type(kind, "A document kind")
        check_text(id, "A document id")
        self._write(Remove(kind, id))

    def cancel(self, mark: str) -> None:
        check_text(mark, "A mark")
        self._write(Cancel(mark))

    def delete_scope(self, scope: str) -> None:
        """Delete its actors, mail, logs, documents and timers. For 24 hours, mail for it is refused."""
        check_type(scope, "A scope")
        self._write(DeleteScope(scope))

    def open_scope(self, scope: str) -> None:
        """Let a deleted scope be used again."""
        check_type(scope, "A scope")
        self._write(OpenScope(scope))

    def require(self, kind: str, id: str, tags: Mapping[str, str] | None = None, *, holds: bool = True) -> None:
        """Land only if the document exists with these tags or, with `holds=False`, only if not."""
        self._required.append(Require(kind, id, dict(tags or {}), holds))

    def require_uncancelled(self, mark: str) -> None:
        self._uncancelled.append(mark)

    def later(self, scope: str, delay: float) -> "Effects":
        """Effects that land after `delay` seconds, if their conditions hold and `scope` still exists."""
        check_type(scope, "A scope")
        effects = Effects(self._post, self._sender, self._marks)
        self._scheduled.append((scope, _check_delay(delay), effects))
        return effects

    def _write(self, write: Write) -> None:
        self._writes.append(write)

    def _add(self, letter: Letter) -> str:
        self._letters.append(letter)
        return letter.envelope.id

    def _entry(self, scope: str, log: str, entry: Any, keep: float = 0.0) -> Append:
        check_type(scope, "A scope")
        check_text(log, "A log's name")
        data = self._post.limits._fit(pack(entry, "the log entry"), "The log entry")
        return Append(scope, log, data, milliseconds(_check_delay(keep)) if keep else 0)

    def _guard(self) -> Guard:
        return Guard(self._required, self._uncancelled)

    async def _seal(self) -> list[Write]:
        writes = self._writes + await self._post.writes(self._letters)
        for scope, delay, effects in self._scheduled:
            writes.append(Later(scope, milliseconds(delay), effects._guard(), await effects._seal()))
        return writes
