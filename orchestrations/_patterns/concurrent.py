"""All members answer the same task at once."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Unpack

from pydantic import BaseModel

from runtime_core import ConfigurationError

from .._agents.member import Member
from .._callables import call
from .._messages import ChatMessage
from .actions import Finish, Speak, SpeakAll
from .base import Orchestration, TIn, TOut
from .members import find_members
from .options import Options
from .team import Team


class ConcurrentState(BaseModel):
    partial: bool
    aggregator: str | None
    errors: dict[str, str] = {}


class ConcurrentOrchestration(Orchestration[TIn, TOut]):
    """The result is the replies in member order, or what `aggregator` makes of them.

    With `fail_fast=False`, a member that fails gives a reply with an `error`, and the others go on.
    """

    def __init__(
        self,
        members: Iterable[Member],
        *,
        aggregator: Member | Callable[[list[ChatMessage]], Any] | None = None,
        fail_fast: bool = True,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(members, **options)
        self._distinct_names()
        if not (isinstance(aggregator, Member | None) or callable(aggregator)):
            raise ConfigurationError(f"aggregator is a function, an agent or a team, not {aggregator!r}.")
        self._aggregator = aggregator
        self._fail_fast = fail_fast
        find_members([self])

    def initial_state(self) -> ConcurrentState:
        aggregator = self._aggregator.name if isinstance(self._aggregator, Member) else None
        return ConcurrentState(partial=not self._fail_fast, aggregator=aggregator)

    def on_start(self, state: ConcurrentState, team: Team) -> SpeakAll:
        return SpeakAll(list(team.members), partial=state.partial)

    async def on_replies(self, state: ConcurrentState, replies: list[ChatMessage], team: Team) -> Speak | Finish:
        state.errors = {str(reply.name): reply.error for reply in replies if reply.error}
        if state.aggregator:
            return Speak(state.aggregator)
        return self._finish(state, await call(self._aggregator, replies) if callable(self._aggregator) else replies)

    def on_reply(self, state: ConcurrentState, reply: ChatMessage, team: Team) -> Finish:
        return self._finish(state, reply)

    def _finish(self, state: ConcurrentState, result: Any) -> Finish:
        return Finish(result, "partial", {"errors": dict(state.errors)}) if state.errors else Finish(result)

    def edges(self) -> Sequence[tuple[str | None, str | None]]:
        if not isinstance(self._aggregator, Member):
            return super().edges()
        last = self._aggregator.name
        return [*(edge for m in self.members for edge in ((None, m.name), (m.name, last))), (last, None)]

    def _parts(self) -> Sequence[Member]:
        return [*self.members, self._aggregator] if isinstance(self._aggregator, Member) else self.members
