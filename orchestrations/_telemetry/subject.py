"""Whose turn it is and for which run, read from a message before it is handled."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import msgpack

from .._runs import names
from .._runs.wire import Prompt, Start

_IN_A_CONVERSATION = names.scope_of("")


@dataclass(frozen=True, slots=True)
class Subject:
    """A member's turn has an `agent`, a manager's an `orchestration`, and a plain actor's neither."""

    actor: str
    run_id: str = ""
    conversation_id: str = ""
    agent: str = ""
    orchestration: str = ""
    run_trace: str = ""

    @property
    def type(self) -> str:
        return self.actor.partition("/")[0]


def subject_of(claim: Any, envelope: Any) -> Subject:
    """Never raises: data that cannot be read is for the turn itself to report."""
    actor: str = claim.lease.actor
    type, _, key = actor.partition("/")
    if not key.startswith(_IN_A_CONVERSATION):
        return Subject(actor)
    try:
        if envelope.type_name == Prompt.__message_name__:
            conversation = unquote(key.partition("/")[0].removeprefix(_IN_A_CONVERSATION))
            return Subject(actor, envelope.payload["run_id"], conversation, agent=unquote(type.partition(".")[2]))
        if envelope.type_name == Start.__message_name__:
            run = envelope.payload
        else:
            run = msgpack.unpackb(claim.state, strict_map_key=False)
        info = run["info"]
        return Subject(actor, info["run_id"], info["conversation_id"], "", info["orchestration"], run.get("trace", ""))
    except (LookupError, TypeError, ValueError):
        return Subject(actor)


def ending_of(error: BaseException) -> str:
    """`interrupted` for a cancellation, a pause, a drain or a lost lease, none of which is the work's own fault."""
    interrupted = type(error).__name__ in ("_Interrupted", "WorkCancelled", "LeaseLost")
    return "interrupted" if interrupted or not isinstance(error, Exception) else "error"


def model_name(model: object) -> str:
    name = getattr(model, "model", None)
    return name if isinstance(name, str) else type(model).__name__
