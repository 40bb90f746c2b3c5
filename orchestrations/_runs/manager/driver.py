"""Drives every pattern: turns what happened into a decision, and a decision into assignments and requests."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from runtime_core import BrokerUnavailable, CodeMissing, ConfigurationError, SerializationError

from ..._callables import resolved
from ..._errors import BudgetExceeded, describe
from ..._messages import ChatMessage
from ..._models.output import problems
from ..._patterns.actions import Ask, Finish, Speak, SpeakAll
from ..._patterns.base import Orchestration
from ..._patterns.team import current_team
from ..._requests import Answer, Question
from ..._unknown_fields import remember_unknown, with_unknown
from ..stored.events import public
from ..stored.state import REVIEW, ROOT, TEAM, Assignment, Frame, member_of
from ..stored.transcript import Span
from ..stored.wire import Answered, Brief, MemberOutcome, Trigger
from .decision import Decision
from .replies import last_words, outputs, team_reply, turn_reply
from .team import RunningTeam


class Driver:
    """Moves a run on by one trigger. The manager makes one for each turn.

    It tells the patterns, at any depth of nesting, what has happened, and adds what they answer to the decision.
    """

    def __init__(self, decision: Decision) -> None:
        self._decision = decision
        self._state = decision.state
        self._app = decision.turn.app

    async def handle(self, trigger: Trigger) -> None:
        if isinstance(trigger, MemberOutcome):
            await self._on_outcome(trigger)
        elif isinstance(trigger, Answered):
            await self._on_answer(trigger)
        elif trigger.seed == self._state.info.seed:
            self._decision.checkpoint()
            await self._start_team(ROOT, self._state.info.orchestration, [], [])

    async def _start_team(self, id: str, name: str, inherited: list[Span], extra: Sequence[ChatMessage]) -> None:
        pattern, state = self._app.pattern(name), self._state
        members = list(dict.fromkeys(member.name for member in pattern.members))
        frame = Frame(
            team=name,
            members=members,
            review=pattern._review,
            output_from=pattern._output_from,
            deltas=pattern._deltas and (id == ROOT or state.frames[state.tasks[id].frame].deltas),
            inherited=inherited,
        )
        frame.start, frame.turns = (0, state.decisions) if id == ROOT else (state.length, 0)
        state.frames[id] = frame
        if id != ROOT:
            self._decision.warn_of_transforms(pattern, "the team is nested")
        for message in extra:
            self._decision.say(id, message)
        frame.began = state.length
        await self._ask_pattern(id, "on_start")

    async def _ask_pattern(self, id: str, hook: str, *arguments: Any) -> None:
        frame, team = self._state.frames[id], RunningTeam(self._decision, id)
        pattern = self._app.pattern(frame.team)
        state = pattern.initial_state() if hook == "on_start" else _restored(pattern, frame)
        try:
            action = await _call_hook(getattr(pattern, hook), team, state, *arguments)
            if not isinstance(action, Finish):  # after which nothing reads the state
                frame.state = _saved(pattern, state, hook)
        except (BrokerUnavailable, CodeMissing, BudgetExceeded):
            raise
        except Exception as error:
            if id == ROOT or not self._catcher(self._state.tasks[id]):
                raise
            return await self._failed(self._state.tasks[id], describe(error), "error")
        turn = self._next_turn(id)
        match action:
            case Speak():
                await self._assign(Assignment(frame=id, turn=turn, member=action.member, brief=_brief(action, team)))
            case SpeakAll(members=[_, *_]):
                await self._assign_all(id, turn, action, team)
            case Ask():
                deadline = pattern._options.get("deadline")
                question = Question(kind=action.kind, prompt=action.prompt, agent=action.agent, deadline=deadline)
                self._decision.ask(question, id, turn)
                self._decision.checkpoint()
            case Finish():
                await self._finish(id, action)
            case _:
                raise TypeError(f"{hook} of {frame.team!r} returned {action!r}: return Speak, SpeakAll, Ask or Finish.")

    async def _assign_all(self, id: str, turn: str, action: SpeakAll, team: RunningTeam) -> None:
        frame, named, assignments = self._state.frames[id], Counter[str](), []
        for member in action.members:
            repeat, brief = named[member], Brief(spans=team.spans(member))
            name = f"{turn}-{repeat + 1}" if repeat else turn
            assignments.append(Assignment(frame=id, turn=name, member=member, brief=brief, repeat=repeat))
            named[member] += 1
        frame.replies, frame.partial = dict.fromkeys(each.slot for each in assignments), action.partial
        for assignment in assignments:
            if id in self._state.frames:  # a nested team may have failed at once, and this one with it
                await self._assign(assignment)

    def _next_turn(self, id: str) -> str:
        frame = self._state.frames[id]
        frame.turns += 1
        if id == ROOT:
            self._state.decisions = frame.turns
            return str(frame.turns)
        return f"{id}.{frame.turns}"

    async def _assign(self, assignment: Assignment) -> None:
        """A team begins its work now. An agent's prompt is made at the end of the decision."""
        frame = self._state.frames[assignment.frame]
        if not assignment.caller and assignment.member not in frame.members:
            parts = [part.name for part in self._app.pattern(frame.team)._parts()]
            if assignment.member not in parts:
                raise ConfigurationError(
                    f"The team {frame.team!r} has no member {assignment.member!r}, only {frame.members}."
                )
        self._state.tasks[assignment.key] = assignment
        if isinstance(self._app.member(assignment.member), Orchestration):
            assignment.waiting = [TEAM]
            await self._start_team(assignment.key, assignment.member, assignment.brief.spans, assignment.brief.extra)

    async def _finish(self, id: str, finish: Finish) -> None:
        frame, result = self._state.frames[id], finish.result
        if frame.output_from:
            result = outputs(await self._decision.transcript(), id, frame)
        if id == ROOT:
            return self._decision.complete(result, finish.stop_reason, dict(finish.details))
        del self._state.frames[id]
        await self._spoke(self._state.tasks[id], [team_reply(frame.team, result)])

    async def _on_outcome(self, outcome: MemberOutcome) -> None:
        state, report = self._state, outcome.report
        if (assignment := state.assignment_of(outcome)) is None:
            return
        for usage in report.charges.values():
            self._decision.charge(assignment.member, usage)
        assignment.message_id, assignment.steps = "", report.steps
        assignment.paid = [name for name in (*assignment.paid, *report.charges) if name in report.steps]
        if report.error:
            await self._failed(assignment, report.error, report.stop_reason)
        elif report.questions or report.delegations:
            assignment.waiting = [*report.questions, *report.delegations]
            for need, question in report.questions.items():
                self._decision.ask(
                    question.model_copy(update={"agent": assignment.member}),
                    assignment.frame,
                    assignment.key,
                    assignment.key,
                    need,
                )
            for need, work in report.delegations.items():
                brief, turn = Brief(extra=[ChatMessage(content=work.task)]), f"{assignment.key}.{need}"
                await self._assign(
                    Assignment(
                        frame=assignment.frame,
                        turn=turn,
                        member=work.member,
                        brief=brief,
                        caller=(assignment.key, need),
                    )
                )
        elif not outcome.interrupted:
            state.turns += 1
            if state.keeps_checkpoint():
                self._decision.checkpoint()
            await self._spoke(assignment, report.messages)

    async def _spoke(self, assignment: Assignment, messages: list[ChatMessage]) -> None:
        frame = self._state.frames[assignment.frame]
        if assignment.caller or assignment.member not in frame.review:
            return await self._accept(assignment, messages)
        assignment.draft, assignment.waiting = messages, [REVIEW]
        deadline = self._app.pattern(frame.team)._options.get("deadline")
        question = Question(
            kind="review", prompt=turn_reply(assignment, messages).content, agent=assignment.member, deadline=deadline
        )
        self._decision.ask(question, assignment.frame, assignment.key, assignment.key, REVIEW)

    async def _accept(self, assignment: Assignment, messages: list[ChatMessage]) -> None:
        decision, frame, reply = self._decision, self._state.frames[assignment.frame], turn_reply(assignment, messages)
        del self._state.tasks[assignment.key]
        where = {"team": frame.team, "agent": assignment.member, "turn": assignment.turn}
        data = {"number": self._state.turns}
        if assignment.member in frame.output_from and not assignment.caller:
            data["output"] = True
        decision.event("message", message=public(reply), data=data, **where)
        if reply.error or not (reply.content or reply.tool_calls):
            decision.event("warning", text=reply.error or f"{assignment.member} gave an empty reply.", **where)
        if assignment.caller:
            caller, need = assignment.caller
            decision.keep_tool_calls(assignment.key, messages)
            return _resume(
                self._state.tasks[caller], need, Answer(approve=not reply.error, text=reply.error or reply.content)
            )
        if frame.replies is None:
            for message in messages:
                decision.say(assignment.frame, message)
            return await self._ask_pattern(assignment.frame, "on_reply", reply)
        frame.replies[assignment.slot] = messages
        if all(each is not None for each in frame.replies.values()):
            # In member order, so that the transcript does not depend on who was fastest.
            gathered, frame.replies = frame.replies, None
            replies = []
            for slot, said in gathered.items():
                for message in said or ():
                    decision.say(assignment.frame, message)
                replies.append(last_words(member_of(slot), said or []))
            await self._ask_pattern(assignment.frame, "on_replies", replies)

    async def _failed(self, assignment: Assignment, error: str, stop_reason: str) -> None:
        if stop_reason != "error":
            return self._decision.fail(error, stop_reason)
        cause = f"{assignment.member} failed: {error}"
        if (catcher := self._catcher(assignment)) is None:
            return self._decision.fail(cause)
        self._decision.abandon(catcher.key)
        await self._accept(catcher, [ChatMessage(role="assistant", name=catcher.member, error=cause)])

    def _catcher(self, assignment: Assignment) -> Assignment | None:
        """The nearest assignment, from this one outwards, that may have an error as its reply."""
        frame = self._state.frames[assignment.frame]
        if assignment.caller or (frame.replies is not None and frame.partial):
            return assignment
        return None if assignment.frame == ROOT else self._catcher(self._state.tasks[assignment.frame])

    async def _on_answer(self, answered: Answered) -> None:
        state, decision = self._state, self._decision
        asked = state.requests.get(answered.request_id)
        if asked is None:
            return
        kind, team, answer = asked.question.kind, state.frames[asked.frame].team, answered.answer
        if answer is None and kind != "approval":
            error = f"Nobody answered the {kind} request of {team!r} before its deadline."
            return decision.fail(error, "unanswered")
        answer = answer or Answer(approve=False, text="Nobody approved it in time.")
        del state.requests[answered.request_id]
        decision.withdraw([answered.request_id])
        data = {"request_id": answered.request_id, "expired": answered.expired, **answer.model_dump(exclude={"text"})}
        decision.event("answer", team=team, agent=asked.question.agent, text=answer.text, data=data)
        if asked.task is None:
            if kind == "input":
                RunningTeam(decision, asked.frame).say(ChatMessage(content=answer.text or ""))
            return await self._ask_pattern(asked.frame, "on_answer", answer)
        assignment = state.tasks[asked.task]
        if asked.need != REVIEW:
            _resume(assignment, asked.need, answer)
        elif answer.approve:
            await self._accept(assignment, assignment.draft)
        else:
            del state.tasks[assignment.key]
            decision.keep_tool_calls(assignment.frame, assignment.draft, to=assignment.member)
            extra = [*assignment.brief.extra, *assignment.draft, ChatMessage(content=answer.text or "")]
            brief = assignment.brief.model_copy(update={"extra": extra})
            await self._assign(
                Assignment(
                    frame=assignment.frame,
                    turn=self._next_turn(assignment.frame),
                    member=assignment.member,
                    brief=brief,
                    repeat=assignment.repeat,
                )
            )


async def _call_hook(hook: Callable[..., Any], team: RunningTeam, *arguments: Any) -> Any:
    outer = current_team.set(team)
    try:
        return await resolved(hook(*arguments, team))
    finally:
        current_team.reset(outer)


def _saved(pattern: Orchestration[Any], state: BaseModel, hook: str) -> dict[str, Any]:
    """A state that this very code cannot read back would block the run for ever, so it fails the run now."""
    saved = with_unknown(state, state.model_dump(mode="json", by_alias=True, warnings=False))
    try:
        pattern._state_type.model_validate(dict(saved))
    except ValidationError as error:
        raise SerializationError(
            f"{hook} of {pattern.name!r} left a state that does not fit {type(state).__name__}: {problems(error)}."
        ) from None
    return saved


def _restored(pattern: Orchestration[Any], frame: Frame) -> Any:
    try:
        return remember_unknown(pattern._state_type.model_validate(frame.state), frame.state)
    except ValidationError as error:
        raise CodeMissing(
            f"This version of the team {frame.team!r} cannot read the run's state ({problems(error)}): "
            "deploy one that can, or cancel the run."
        ) from None


def _resume(assignment: Assignment, need: str, answer: Answer) -> None:
    assignment.answers[need] = answer
    assignment.waiting.remove(need)


def _brief(speak: Speak, team: RunningTeam) -> Brief:
    return Brief(
        spans=team.spans(speak.member) if speak.messages is None else [],
        extra=list(speak.messages or ()),
        instructions=speak.instructions,
        signals=list(speak.signals),
        final_signals=list(speak.final_signals),
        tool_history=speak.tool_history,
        hidden_tools=list(speak.hidden_tools),
    )
