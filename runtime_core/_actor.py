"""An actor as the engine sees it. `BaseAgent` adds what needs a runtime."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar

from ._addresses import AgentId
from ._context import MessageContext

activation: ContextVar[tuple[Any, AgentId]] = ContextVar("retinue_activation")
"""Set while a factory runs: the runtime that asked for the object, and the actor that the object will be."""


@dataclass(frozen=True, slots=True)
class AgentMetadata:
    type: str
    key: str
    description: str


class Actor(ABC):
    """An object that handles one actor's messages, and saves and loads its state."""

    resident: ClassVar[bool] = True
    """Whether the object may be kept between turns. If not, every turn gets a new one."""

    def __init__(self, id: AgentId, description: str) -> None:
        self._id = id
        self._description = description

    @classmethod
    def _message_types(cls) -> Sequence[type]:
        return ()

    @property
    def id(self) -> AgentId:
        return self._id

    @property
    def type(self) -> str:
        return self._id.type

    @property
    def metadata(self) -> AgentMetadata:
        return AgentMetadata(self._id.type, self._id.key, self._description)

    async def on_message(self, message: Any, ctx: MessageContext) -> Any:
        return await self.on_message_impl(message, ctx)

    @abstractmethod
    async def on_message_impl(self, message: Any, ctx: MessageContext) -> Any: ...

    async def save_state(self) -> Mapping[str, Any]:
        """Plain data, stored at the end of every turn."""
        return {}

    async def load_state(self, state: Mapping[str, Any]) -> None:  # noqa: B027
        """Take back what `save_state` returned."""

    async def close(self) -> None:  # noqa: B027
        """Called when the runtime lets go of this object."""
