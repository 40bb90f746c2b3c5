"""Any code as an agent."""

from collections.abc import Awaitable, Callable

from runtime_core import ConfigurationError

from .._callables import call
from .._messages import ChatMessage
from .member import Agent
from .turn import AgentTurn


class FunctionAgent(Agent):
    """`fn` gets the messages that the agent can see. It runs again if its process dies before the turn commits."""

    def __init__(
        self,
        name: str,
        fn: Callable[[list[ChatMessage]], str | ChatMessage | Awaitable[str | ChatMessage]],
        *,
        description: str = "",
    ) -> None:
        super().__init__(name, description)
        if not callable(fn):
            raise ConfigurationError(f"The agent {name!r} needs a function, not {fn!r}.")
        self._fn = fn

    async def _respond(self, turn: AgentTurn) -> list[ChatMessage]:
        reply = await call(self._fn, turn.view.messages())
        if isinstance(reply, str):
            return [ChatMessage(role="assistant", name=self.name, content=reply)]
        if isinstance(reply, ChatMessage):
            return [reply.model_copy(update={"role": "assistant", "name": self.name})]
        raise TypeError(f"The function returned {type(reply).__name__}, not str or ChatMessage.")
