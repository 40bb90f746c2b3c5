"""How an agent at work hears the messages that are sent to its run."""

from .._callables import resolved
from .._messages import ChatMessage
from .turn import AgentTurn


async def hear(turn: AgentTurn, number: int) -> list[ChatMessage]:
    """What has been sent since the turn last listened, for its model call `number`. A replay hears the same there."""
    inbox, step = turn.inbox, f"sent.{number}"
    if inbox is None or (turn.recorded(f"model.{number}") and not turn.recorded(step)):
        return []
    new = [] if turn.recorded(step) else await turn.runtime.store.read_log(turn.scope, inbox.log, after=inbox.heard)
    if not (new or turn.recorded(step)):
        return []
    stored = await turn.step(step, lambda: resolved([message for _, message in new]))
    inbox.heard += len(stored)
    return [ChatMessage.model_validate(message) for message in stored]
