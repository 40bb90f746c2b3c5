"""From a message to the write that delivers it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ._addresses import AgentId, TopicId
from ._codec import MessageTypes
from ._context import MessageContext
from ._envelope import FORMAT, Envelope, Status, new_id
from ._errors import MessageDroppedException
from ._intervention import DropMessage, InterventionHandler
from ._limits import Limits
from ._observer import Observer
from ._writes import Broadcast, Guard, Later, Mail, Reply, Write, milliseconds


class Letter(NamedTuple):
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


class Post:
    """Encodes messages, and runs the intervention handlers on them."""

    def __init__(self, limits: Limits, interventions: Sequence[InterventionHandler]) -> None:
        self.limits = limits
        self.interventions = tuple(interventions)
        self.types = MessageTypes()
        self.observer: Observer | None = None

    def trace(self) -> str:
        return self.observer.carrier() if self.observer else ""

    def encode(self, envelope: Envelope) -> bytes:
        data = self.limits._fit(envelope.encode(), "The message")
        self.limits._check_nesting(envelope.payload, data)
        return data

    async def intervene(self, letter: Letter) -> Letter:
        """Raises `MessageDroppedException` if a handler drops the message."""
        envelope, target = letter.envelope, letter.target
        message = self.types.decode(envelope.type_name, envelope.payload)
        context = MessageContext(envelope)
        for handler in self.interventions:
            if isinstance(target, AgentId):
                message = await handler.on_send(message, message_context=context, recipient=target)
            else:
                message = await handler.on_publish(message, message_context=context)
            _refuse_dropped(message, handler)
        name, payload = self.types.encode(message)
        envelope = envelope._replace(type_name=name, payload=payload)
        return letter._replace(envelope=envelope, data=self.encode(envelope))

    async def writes(self, letters: Sequence[Letter]) -> list[Write]:
        """The writes for one-way messages. A dropped tell still gets its outcome."""
        writes: list[Write] = []
        for letter in letters:
            try:
                writes.append((await self.intervene(letter) if self.interventions else letter).write())
            except MessageDroppedException as error:
                if isinstance(letter.target, AgentId):
                    writes += self.answer(letter.envelope, str(letter.target), "failed", error=error)
        return writes

    async def intervene_in_reply(self, value: Any, request: Envelope, actor: AgentId) -> Any:
        address = request.reply_to or request.sender
        for handler in self.interventions:
            value = await handler.on_response(
                value, sender=actor, recipient=AgentId.from_str(address) if address else None
            )
            _refuse_dropped(value, handler)
        return value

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
            return [Reply(request.caller, "" if request.caller else request.sender, request.call_id, data)]
        return [Mail(request.reply_to, data, request.reply_marks)]


def describe(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = "its __str__ raised"
    return f"{type(error).__name__}: {text}"[:2000].encode(errors="replace").decode()


def _refuse_dropped(message: Any, handler: InterventionHandler) -> None:
    if message is DropMessage or isinstance(message, DropMessage):
        raise MessageDroppedException(f"{type(handler).__name__} dropped the message.")
