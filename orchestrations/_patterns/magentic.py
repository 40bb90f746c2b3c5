"""A manager plans, directs one member at a time, and starts over when the team is stuck."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Unpack

from pydantic import BaseModel, JsonValue

from runtime_core import ConfigurationError

from .._agents.member import Member
from .._errors import InvalidOutput, ModelError
from .._messages import ChatMessage
from .._requests import Answer
from .actions import Action, Ask, Finish, Speak
from .base import Orchestration, TIn, TOut
from .history import last_answer, read_history
from .ledgers import MagenticContext, ProgressLedger
from .magentic_managers import MagenticManagerBase
from .options import Options
from .speakers import match_speaker
from .team import Team
from .template import run_hook

_USER = "The person who set the task. Ask only for what nobody else can know."


class MagenticState(BaseModel):
    manager: dict[str, JsonValue]
    plan_review: bool
    interactive: bool
    task: ChatMessage = ChatMessage()
    earlier: int = 0
    """How many messages at the start of the history are the task's background, which outlives a reset."""
    told: list[str] = []
    """What people have said since the task, which outlives a reset."""
    question: str = ""
    proposal: str | None = None
    """A task ledger under review."""
    rounds: int = 0
    stalls: int = 0
    resets: int = 0


class MagenticOrchestration(Orchestration[TIn, TOut]):
    """The result is the manager's final answer, also when a limit ends the run.

    Args:
        plan_review: A person approves each plan, or has it revised, before the members see it.
        interactive: The manager may put questions to a person.
    """

    def __init__(
        self,
        members: Iterable[Member],
        manager: MagenticManagerBase,
        *,
        plan_review: bool = False,
        interactive: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(members, **options)
        self._distinct_names()
        if not isinstance(manager, MagenticManagerBase):
            raise ConfigurationError(
                f"{self.name!r} needs a manager such as StandardMagenticManager(model), not {manager!r}."
            )
        self._manager = manager
        self._fields = manager._saved_fields()
        self._plan_review = plan_review
        self._interactive = interactive

    def initial_state(self) -> MagenticState:
        saved = self._manager._saved(self._fields)
        return MagenticState(manager=saved, plan_review=self._plan_review, interactive=self._interactive)

    async def on_start(self, state: MagenticState, team: Team) -> Action:
        history = await team.history()
        state.task = _task(history)
        state.earlier = max((index + 1 for index, each in enumerate(history) if each.role != "user"), default=0)
        decision = _ManagerDecision(self, state, team)
        plan = await run_hook(decision.manager.plan, ChatMessage, await decision.context())
        return await decision.proceed(decision.propose(plan))

    async def on_reply(self, state: MagenticState, reply: ChatMessage, team: Team) -> Action:
        return await _ManagerDecision(self, state, team).proceed()

    async def on_answer(self, state: MagenticState, answer: Answer, team: Team) -> Action:
        decision = _ManagerDecision(self, state, team)
        proposal, state.proposal = state.proposal, None
        if proposal is None:
            state.told.append(f"You asked: {state.question}\nMy answer: {answer.text}")
            return await decision.proceed()
        if answer.approve:
            decision.say(proposal)
            return await decision.proceed()
        return await decision.proceed(await decision.revise(proposal, answer.text or ""))

    def _prepare(self) -> None:
        self._manager._prepare()


class _ManagerDecision:
    """One decision of one run."""

    def __init__(self, pattern: MagenticOrchestration, state: MagenticState, team: Team) -> None:
        self.manager = pattern._manager._for_one_turn(state.manager, pattern._fields)
        self._pattern = pattern
        self._state = state
        self._team = team
        self._user = "user"
        while self._user in team.members:
            self._user = f"human {self._user}"

    async def proceed(self, action: Action | None = None) -> Action:
        while action is None:
            action = await self._round()
        self._state.manager = self.manager._saved(self._pattern._fields)
        return action

    async def context(self) -> MagenticContext:
        state = self._state
        return MagenticContext(
            task=state.task,
            chat_history=await read_history(self._team),
            participant_descriptions={**self._team.members, **({self._user: _USER} if state.interactive else {})},
            round_count=state.rounds,
            stall_count=state.stalls,
            reset_count=state.resets,
        )

    def say(self, text: str, to: str | None = None) -> None:
        self._team.say(ChatMessage(name=self._pattern.name, content=text), to=to)

    def propose(self, ledger: ChatMessage) -> Ask | None:
        self._team.emit("task_ledger", ledger.content, resets=self._state.resets)
        if self._state.plan_review:
            self._state.proposal = ledger.content
            return Ask(ledger.content, kind="plan")
        self.say(ledger.content)
        return None

    async def revise(self, proposal: str, guidance: str) -> Action | None:
        if self._out_of_rounds():
            return await self._finish("max_rounds")
        self._state.rounds += 1
        self._state.told.append(guidance)
        # Addressed to the team itself, the rejected plan reaches the manager and no member.
        self.say(proposal, to=self._pattern.name)
        self._team.say(ChatMessage(content=guidance))
        return self.propose(await run_hook(self.manager.replan, ChatMessage, await self.context()))

    def _out_of_rounds(self) -> bool:
        return self.manager.max_round_count is not None and self._state.rounds >= self.manager.max_round_count

    async def _round(self) -> Action | None:
        """None if the team has started over, and another round is due."""
        state, team = self._state, self._team
        if self._out_of_rounds():
            return await self._finish("max_rounds")
        state.rounds += 1
        context = await self.context()
        try:
            ledger = await run_hook(self.manager.create_progress_ledger, ProgressLedger, context)
        except InvalidOutput as error:
            team.emit("warning", f"The manager wrote no usable progress ledger. {error}")
            return await self._start_over()
        instruction = ledger.instruction_or_question.answer or ""
        team.emit("progress_ledger", instruction, round=state.rounds, **ledger.model_dump(mode="json"))
        if ledger.is_request_satisfied.answer:
            return await self._finish("completed")
        speaker = match_speaker(ledger.next_speaker.answer or "", context.participant_descriptions)
        if speaker == self._user:
            state.question = instruction
            self.say(instruction)
            return Ask(instruction)
        stalled = ledger.is_in_loop.answer or not ledger.is_progress_being_made.answer
        state.stalls = state.stalls + 1 if stalled else max(0, state.stalls - 1)
        if state.stalls > self.manager.max_stall_count:
            return await self._start_over()
        self.say(instruction or "Take the next step of the plan.", to=speaker)
        return Speak(speaker)

    async def _start_over(self) -> Action | None:
        state, team = self._state, self._team
        if self.manager.max_reset_count is not None and state.resets >= self.manager.max_reset_count:
            return await self._finish("max_resets")
        if self._out_of_rounds():
            return await self._finish("max_rounds")
        ledger = await run_hook(self.manager.replan, ChatMessage, await self.context())
        background = await self._background()
        state.stalls = 0
        state.resets += 1
        team.forget()
        team.say(state.task)
        if background:
            self.say(background)
        state.earlier = 2 if background else 0
        for text in state.told:
            team.say(ChatMessage(content=text))
        return self.propose(ledger)

    async def _background(self) -> str:
        """What a follow-up or a nested team's task refers to, without the plans and instructions of earlier runs."""
        state = self._state
        earlier = (await self._team.history())[: state.earlier]
        if state.resets:
            return earlier[-1].content if earlier else ""
        lines = [
            f"{each.name or each.role}: {each.content}"
            for each in earlier
            if each != state.task and (each.role, each.name) != ("user", self._pattern.name)
        ]
        return "\n\n".join(["Earlier in this conversation:", *lines]) if lines else ""

    async def _finish(self, stop_reason: str) -> Finish:
        state, context = self._state, await self.context()
        latest = last_answer(context.chat_history)
        try:
            answer = await run_hook(self.manager.prepare_final_answer, ChatMessage, context)
        except ModelError as error:
            if stop_reason == "completed" or not latest:
                raise
            answer = ChatMessage(error=str(error))
        if latest and not (answer.content.strip() or answer.images or answer.files):
            why = answer.error or "Its reply was empty."
            self._team.emit("warning", f"The manager wrote no final answer, so the last reply stands. {why}")
            answer = latest
        else:
            signed = {"role": "assistant", "name": answer.name or self._pattern.name, "provider_data": {}}
            answer = answer.model_copy(update=signed)
            self._team.say(answer)
        return Finish(answer, stop_reason, {"rounds": state.rounds, "resets": state.resets})


def _task(history: Sequence[ChatMessage]) -> ChatMessage:
    """The latest run of user messages, as one."""
    end = max((index for index, message in enumerate(history) if message.role == "user"), default=len(history) - 1)
    parts = list(takewhile(lambda message: message.role == "user", reversed(history[: end + 1])))[::-1] or history
    if len(parts) == 1 and parts[0].role == "user":
        return parts[0]
    images = tuple(image for part in parts for image in part.images)
    files = tuple(file for part in parts for file in part.files)
    return ChatMessage(content="\n\n".join(part.content for part in parts), images=images, files=files)
