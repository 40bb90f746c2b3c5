"""What a pattern can see and do while it decides."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, overload

from pydantic import BaseModel, JsonValue

from .._agents.chat import ChatAgent
from .._file_store import FileStore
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

    async def task(self) -> Sequence[ChatMessage]:
        """What the team was set to work on: the run's task or, for a nested team, what it was handed or heard last."""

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


@dataclass
class Recording:
    """The record of one workflow's progress in one run, and the live object that stands for the part already seen.

    The driver stores what is `added`. A coordinator that has no `live` object gets the whole record as `unseen`.
    """

    live: Any = None
    unseen: list[Any] = field(default_factory=list)
    added: list[Any] = field(default_factory=list)


class RecordingTeam(Team, Protocol):
    """What the driver really gives a pattern. The additions are for workflows."""

    files: FileStore

    @property
    def recording(self) -> Recording: ...

    @property
    def metadata(self) -> Mapping[str, JsonValue]: ...

    def now(self) -> float: ...

    async def opening_history(self) -> Sequence[ChatMessage]:
        """The history as it was when the team began."""


current_team: ContextVar[Team] = ContextVar("retinue_team")
"""Set while a pattern decides, for hooks whose signatures have no place for it."""
