"""From a message to the write that delivers it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ._addresses import AgentId, TopicId
from ._codec import MessageTypes
from ._envelope import FORMAT, Envelope, Status, new_id
from ._limits import Limits
from ._writes import Broadcast, CallReply, Guard, Later, Mail, Write, milliseconds

RAISED_BY = "raised by the intervention handler "
"""Starts the note on an exception that is no fault of the actor whose turn it ends."""


class OutgoingMessage(NamedTuple):
    """A message that has been encoded and has not left yet."""

    target: AgentId | TopicId
    envelope: Envelope
    data: bytes
    marks: Sequence[str]
    dedupe: str = ""
    delay: float = 0.0

    def write(self) -> Write:
        target = self.target
        write: Write
        if isinstance(target, AgentId):
            key, write = target.key, Mail(str(target), self.data, self.marks, self.dedupe)
        else:
            sender = self.envelope.sender
            key, write = (
                target.source,
                Broadcast(target.type, target.source, self.data, self.marks, self.dedupe, sender),
            )
        if self.delay > 0:
            return Later(key.partition("/")[0], milliseconds(self.delay), Guard(), [write])
        return write


class Encoder:
    """Makes one runtime's envelopes, within its limits. It owns the registry of message types."""

    def __init__(self, limits: Limits, trace_context: Callable[[], str]) -> None:
        self.limits = limits
        self.types = MessageTypes()
        self.trace_context = trace_context

    def encode(self, envelope: Envelope) -> bytes:
        data = self.limits._fit(envelope.encode(), "The message")
        self.limits._check_nesting(envelope.payload, data)
        return data

    def answer(
        self,
        request: Envelope,
        actor: str,
        status: Status,
        value: Any = None,
        error: BaseException | None = None,
        steps: dict[str, bytes] | None = None,
    ) -> list[Write]:
        """The write that tells whoever waits for `request` what became of it."""
        if not (request.call_id or request.reply_to):
            return []
        name, payload = ("", None) if value is None else self.types.encode(value)
        response = Envelope(
            FORMAT,
            new_id(),
            "response",
            name,
            payload,
            actor,
            request.trace,
            steps=steps if request.reply_to else None,
            answers=request.id,
            status=status,
            error_type=type(error).__name__ if error else "",
            error=describe(error) if error else "",
        )
        # A failure must get through whatever its size, or nobody would hear of it.
        data = self.encode(response) if status == "done" else response.encode()
        if request.call_id:
            return [CallReply(request.caller, "" if request.caller else request.sender, request.call_id, data)]
        return [Mail(request.reply_to, data, request.reply_marks)]


def describe(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = "its __str__ raised"
    origin = "".join(f" ({note})" for note in getattr(error, "__notes__", ()) if str(note).startswith(RAISED_BY))
    return (f"{type(error).__name__}: {text}"[:2000] + origin).encode(errors="replace").decode()
