"""Whose turn it is and for which run, read from a message before it is handled."""

from dataclasses import dataclass
from urllib.parse import unquote

from runtime_core import AgentId
from runtime_core.internal import ObservedTurn, was_interrupted

from .._runs.stored import names
from .._runs.stored.wire import Deliberate, Prompt, Start

_IN_A_CONVERSATION = names.scope_of("")


@dataclass(frozen=True, slots=True)
class Subject:
    """A member's turn has an `agent`, a manager's an `orchestration`, and a plain actor's neither."""

    actor: AgentId
    run_id: str = ""
    conversation_id: str = ""
    agent: str = ""
    orchestration: str = ""
    run_trace: str = ""


def subject_of(turn: ObservedTurn) -> Subject:
    """Never raises: data that cannot be read is for the turn itself to report."""
    actor = turn.actor
    if not actor.key.startswith(_IN_A_CONVERSATION):
        return Subject(actor)
    try:
        if turn.message_type == Prompt.__message_name__:
            conversation = unquote(actor.scope.removeprefix(_IN_A_CONVERSATION))
            return Subject(actor, turn.payload["run_id"], conversation, agent=unquote(actor.type.partition(".")[2]))
        if turn.message_type == Deliberate.__message_name__:
            run = turn.payload["state"]
        else:
            run = turn.payload if turn.message_type == Start.__message_name__ else turn.state()
        info = run["info"]
        return Subject(actor, info["run_id"], info["conversation_id"], "", info["orchestration"], run.get("trace", ""))
    except (LookupError, TypeError, ValueError):
        return Subject(actor)


def ending_of(error: BaseException) -> str:
    return "interrupted" if was_interrupted(error) else "error"


def model_name(model: object) -> str:
    name = getattr(model, "model", None)
    return name if isinstance(name, str) else type(model).__name__
