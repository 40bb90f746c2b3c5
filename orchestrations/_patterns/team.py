"""What a pattern can see and do while it decides."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Protocol, TypeVar, overload

from pydantic import BaseModel, JsonValue

from .._agents.chat import ChatAgent
from .._messages import ChatMessage
from .._models.protocol import Model

M = TypeVar("M", bound=BaseModel)


class Team(Protocol):
    """One orchestration in one run. What it is told to do lands only if the whole decision does."""

    @property
    def members(self) -> Mapping[str, str]:
        """The roster that the run began with: descriptions by name, in order."""

    async def history(self) -> Sequence[ChatMessage]:
        """The team's messages so far, those addressed to one member included, without tool calls."""

    def say(self, message: ChatMessage, *, to: str | None = None) -> None:
        """Add to the history, for every member or for one."""

    def forget(self) -> None:
        """From now on, the members and `history` start here."""

    def emit(self, type: str, text: str = "", /, **data: JsonValue) -> None:
        """Add an event to the run."""

    @overload
    async def consult(self, advisor: Model | ChatAgent, messages: Sequence[ChatMessage]) -> ChatMessage: ...

    @overload
    async def consult(
        self,
        advisor: Model | ChatAgent,
        messages: Sequence[ChatMessage],
        *,
        output_type: type[M],
        check: Callable[[M], object] | None = None,
    ) -> M:
        """Ask a model or an agent on the coordinator. The call is recorded, counted and can be cancelled.

        `check` raises `ValueError` to have the model told what is wrong. Raises `InvalidOutput` in the end.
        """


current_team: ContextVar[Team] = ContextVar("retinue_team")
"""Set while a pattern decides, for hooks whose signatures have no place for it."""
