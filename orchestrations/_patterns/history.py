"""A team's history, as users' hooks and functions get it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Self, TypeAlias

from .._messages import ChatMessage
from .team import Team


class ChatHistory(tuple[ChatMessage, ...]):
    """A tuple of frozen messages, so that a hook can neither change it nor needs a copy."""

    __slots__ = ()

    @property
    def messages(self) -> Self:
        """Itself, under Semantic Kernel's name."""
        return self


Condition: TypeAlias = Callable[[ChatHistory], bool | Awaitable[bool]]


async def read_history(team: Team) -> ChatHistory:
    return ChatHistory(await team.history())


def last_answer(history: Sequence[ChatMessage]) -> ChatMessage | None:
    answers = (each for each in reversed(history) if each.role == "assistant" and (each.content.strip() or each.files))
    return next(answers, None)
