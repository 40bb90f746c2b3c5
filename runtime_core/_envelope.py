"""A message as it is stored."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from ._addresses import AgentId
from ._codec import pack, unpack
from ._errors import CodeMissing, SerializationError

FORMAT = 2
"""Of envelopes and of namespaces. A release reads its own format and all earlier ones."""

Kind = Literal["send", "publish", "response"]
Status = Literal["done", "failed", "cancelled"]


def new_id() -> str:
    return os.urandom(10).hex()


class Envelope(NamedTuple):
    """A msgpack array. Readers ignore fields past the ones they know. The mailbox names the recipient."""

    format: int
    id: str
    kind: Kind
    type_name: str
    payload: Any
    sender: str = ""
    trace: str = ""
    topic: str = ""
    reply_to: str = ""  # the actor whose mailbox gets the outcome
    reply_marks: Sequence[str] = ()
    call_id: str = ""  # set on a call: its reply goes to `caller`, or else to the sender's journal
    caller: str = ""
    chain: Sequence[str] = ()  # the actors that wait for this call
    deadline: float = 0.0
    steps: Mapping[str, bytes] | None = None  # a journal handed from one turn to another
    answers: str = ""  # on a response: the id of the message that it is the outcome of
    status: Status = "done"
    error_type: str = ""
    error: str = ""

    def encode(self) -> bytes:
        return pack(self, f"the message {self.type_name}".rstrip(), convert=True)


_KINDS = get_args(Kind)
_SHAPE = (int, str, str, str, object, str, str, str, str, list, str, str, list, float, dict | None, str, str, str, str)


def decode_envelope(data: bytes) -> Envelope:
    """Raises `SerializationError` on a corrupt envelope, and `CodeMissing` on a newer format."""
    fields = unpack(data)
    if type(fields) is list and fields and type(fields[0]) is int and fields[0] > FORMAT:
        raise CodeMissing(f"The envelope has format {fields[0]}, and this release reads {FORMAT}: upgrade Retinue.")
    if type(fields) is not list or len(fields) < len(_SHAPE) or not all(map(isinstance, fields, _SHAPE)):
        raise SerializationError("The envelope is corrupt.")
    envelope = Envelope._make(fields[: len(_SHAPE)])
    if envelope.kind not in _KINDS or (envelope.reply_to and "/" not in envelope.reply_to):
        raise SerializationError("The envelope is corrupt.")
    if envelope.steps and not all(type(name) is str and type(data) is bytes for name, data in envelope.steps.items()):
        raise SerializationError("The envelope is corrupt.")
    return envelope


@dataclass(frozen=True, slots=True)
class Outcome:
    """What became of a message that was sent with `reply_to`. One arrives per recipient.

    `steps` holds the finished steps of a turn that failed or was cancelled. Hand them to
    `tell(steps=...)` and the new turn does not run them again.
    """

    message_id: str
    recipient: AgentId
    status: Status
    value: Any = None
    error: str = ""
    steps: Mapping[str, bytes] = field(default_factory=dict)
