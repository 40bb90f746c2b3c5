"""Members speak one after another."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import pairwise
from typing import Literal, Unpack

from pydantic import BaseModel

from runtime_core import ConfigurationError

from .._agents.member import Member
from .._callables import call
from .._messages import ChatMessage
from .actions import Finish, Speak
from .base import Orchestration, TIn, TOut
from .options import Options
from .team import Team

Picked = ChatMessage | Iterable[ChatMessage]
Filter = Callable[[Sequence[ChatMessage]], Picked | Awaitable[Picked]]


class SequentialState(BaseModel):
    order: list[str]
    index: int = 0


class SequentialOrchestration(Orchestration[TIn, TOut]):
    """`context` is what each member after the first sees: `"all"`, the `"previous"` reply, or what a function picks."""

    def __init__(
        self,
        members: Iterable[Member],
        *,
        context: Literal["all", "previous"] | Filter = "all",
        **options: Unpack[Options],
    ) -> None:
        super().__init__(members, **options)
        if context not in ("all", "previous") and not callable(context):
            raise ConfigurationError(f"context is 'all', 'previous' or a function, not {context!r}.")
        self._context = context

    def initial_state(self) -> SequentialState:
        return SequentialState(order=[member.name for member in self.members])

    def on_start(self, state: SequentialState, team: Team) -> Speak:
        return Speak(state.order[0])

    async def on_reply(self, state: SequentialState, reply: ChatMessage, team: Team) -> Speak | Finish:
        state.index += 1
        if state.index == len(state.order):
            return Finish(reply)
        member = state.order[state.index]
        if callable(self._context):
            picked = await call(self._context, await team.history())
            return Speak(member, messages=[picked] if isinstance(picked, ChatMessage) else list(picked))
        return Speak(member, messages=[reply] if self._context == "previous" else None)

    def edges(self) -> Sequence[tuple[str | None, str | None]]:
        return list(pairwise([None, *(member.name for member in self.members), None]))
