"""Messages that no turn could commit. They are documents in their actor's scope."""

from dataclasses import dataclass
from typing import Any

from ._addresses import AgentId
from ._broker import Claim, StoredDocument
from ._codec import pack, unpack
from ._envelope import Envelope, decode_envelope, new_id
from ._errors import SerializationError
from ._journal import STEP
from ._writes import Mail, Put

KIND = "retinue.dead-letter"


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """`message` is the payload as plain data, and None if the envelope is corrupt."""

    id: str
    actor: AgentId
    message_type: str
    message: Any
    error: str
    failures: int
    crashes: int
    time: float


def dead_letter(claim: Claim, envelope: Envelope | None, error: str) -> Put:
    actor = AgentId.from_str(claim.lease.actor)
    body = {
        "envelope": claim.envelope,
        "marks": claim.lease.marks,
        "steps": {name[len(STEP) :]: data for name, data in claim.journal.items() if name.startswith(STEP)},
        "error": error,
        "failures": claim.failures,
        "crashes": claim.crashes,
        "readable": envelope is not None,
    }
    tags = {"type": actor.type, "actor": claim.lease.actor}
    return Put(KIND, new_id(), actor.scope, tags, pack(body, "the dead letter"))


def read(stored: StoredDocument) -> DeadLetter:
    body = unpack(stored.body)
    envelope = decode_envelope(body["envelope"]) if body["readable"] else None
    return DeadLetter(
        stored.id,
        AgentId.from_str(stored.tags["actor"]),
        envelope.type_name if envelope else "",
        envelope.payload if envelope else None,
        body["error"],
        body["failures"],
        body["crashes"],
        stored.time,
    )


def redelivery(stored: StoredDocument) -> Mail:
    """The message again, with its finished steps. Its one outcome has been delivered already."""
    body = unpack(stored.body)
    if not body["readable"]:
        raise SerializationError(f"The dead letter {stored.id} is corrupt, so it can only be dropped.")
    envelope = decode_envelope(body["envelope"])._replace(reply_to="", call_id="", caller="", chain=())
    if envelope.kind != "response":
        envelope = envelope._replace(steps=body["steps"])
    return Mail(stored.tags["actor"], envelope.encode(), body["marks"])
