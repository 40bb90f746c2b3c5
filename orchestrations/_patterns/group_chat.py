"""Members share one conversation, and a manager says who speaks."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Unpack

from pydantic import BaseModel, JsonValue

from runtime_core import ConfigurationError, Runtime

from .._agents.member import Member
from .._callables import call
from .._messages import ChatMessage
from .._requests import Answer, Request
from .actions import Action, Ask, Finish, Speak
from .base import Orchestration, ReadTranscript, TIn, TOut
from .chat_managers import BooleanResult, GroupChatManager, MessageResult, RoundRobinGroupChatManager, StringResult
from .history import ChatHistory, read_history
from .options import Options
from .team import Team
from .template import run_hook

if TYPE_CHECKING:
    from .._runs.hosting.invoke import OrchestrationResult


class GroupChatState(BaseModel):
    manager: dict[str, Any]
    interactive: bool
    rounds: int = 0


class GroupChatOrchestration(Orchestration[TIn, TOut]):
    """The result is the message that the manager picks, and its reasons are in the run's `details`.

    Args:
        manager: By default, a round robin.
        interactive: Ask a person after every reply, and not only when the manager says so.
    """

    def __init__(
        self,
        members: Iterable[Member],
        manager: GroupChatManager | None = None,
        *,
        interactive: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(members, **options)
        self._distinct_names()
        self._manager = RoundRobinGroupChatManager() if manager is None else manager
        if not isinstance(self._manager, GroupChatManager):
            raise ConfigurationError(f"The manager of {self.name!r} must be a GroupChatManager, not {manager!r}.")
        self._fields = self._manager._saved_fields()
        self._interactive = interactive
        # A plain round robin reads no history, so its turn 300 costs what its turn 3 does.
        self._blind = type(self._manager) is RoundRobinGroupChatManager and not self._manager.termination_condition

    def initial_state(self) -> GroupChatState:
        return GroupChatState(manager=self._manager._saved(self._fields), interactive=self._interactive)

    async def on_start(self, state: GroupChatState, team: Team) -> Action:
        return await self._step(state, team, None, may_ask=True)

    async def on_reply(self, state: GroupChatState, reply: ChatMessage, team: Team) -> Action:
        state.rounds += 1
        return await self._step(state, team, reply, may_ask=True)

    async def on_answer(self, state: GroupChatState, answer: Answer, team: Team) -> Action:
        return await self._step(state, team, ChatMessage(content=answer.text or ""), may_ask=False)

    async def _step(self, state: GroupChatState, team: Team, last: ChatMessage | None, *, may_ask: bool) -> Action:
        manager = self._manager._for_one_turn(state.manager, self._fields)
        action = await self._decide(manager, state, team, last, may_ask)
        state.manager = manager._saved(self._fields)
        return action

    async def _decide(
        self, manager: GroupChatManager, state: GroupChatState, team: Team, last: ChatMessage | None, may_ask: bool
    ) -> Action:
        history = ChatHistory() if self._blind else await read_history(team)
        if last and manager.stop_phrase and manager.stop_phrase in last.content:
            return await self._finish(manager, team, "stop_phrase", f"{last.name or 'The user'} said the stop phrase.")
        if last and manager.termination_condition and await call(manager.termination_condition, history):
            return await self._finish(manager, team, "termination_condition", "The termination condition holds.")
        if manager.max_rounds is not None and state.rounds >= manager.max_rounds:
            return await self._finish(manager, team, "max_rounds", f"The limit of {state.rounds} rounds is reached.")
        if may_ask:
            ask = await run_hook(manager.should_request_user_input, BooleanResult, history)
            if ask.result or (last and state.interactive):
                prompt = ask.reason if ask.result else ""
                return Ask(prompt or (last.content if last else ""), agent=last.name if last else None)
        end = await run_hook(manager.should_terminate, BooleanResult, history)
        if end.result:
            return await self._finish(manager, team, "completed", end.reason)
        members = team.members
        chosen = await run_hook(manager.select_next_agent, StringResult, history, members)
        speaker = chosen.result if chosen.result in members else chosen.result.strip()
        if speaker not in members:
            raise ConfigurationError(
                f"The manager of {self.name!r} chose {chosen.result!r}, but the members are {list(members)}."
            )
        if chosen.reason:
            team.emit("selection", chosen.reason, speaker=speaker)
        return Speak(speaker)

    async def _finish(self, manager: GroupChatManager, team: Team, stop_reason: str, why: str) -> Finish:
        picked = await run_hook(manager.filter_results, MessageResult, await read_history(team))
        details: dict[str, JsonValue] = {"termination_reason": why, "filter_result_reason": picked.reason}
        signed = {"name": picked.result.name or self.name, "metadata": {**picked.result.metadata, **details}}
        return Finish(picked.result.model_copy(update=signed), stop_reason, details)

    async def invoke(self, task: Any, runtime: Runtime, **options: Any) -> "OrchestrationResult":
        """As `Orchestration.invoke`. The manager's `human_response_function`, if it has one, gives the input."""
        return await super().invoke(task, runtime, **options)

    def _human_response(self, transcript: ReadTranscript) -> Callable[[Request], Any] | None:
        person, other = self._manager.human_response_function, super()._human_response(transcript)
        if person is None:
            return other

        async def answer(request: Request) -> Any:
            if request.kind == "input":
                return await call(person, ChatHistory(await transcript()))
            return await call(other, request) if other else None

        return answer

    def _prepare(self) -> None:
        self._manager._prepare()
