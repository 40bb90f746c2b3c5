"""Drives every pattern: turns what happened into a decision, and a decision into tasks and requests."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from runtime_core import BrokerUnavailable, CodeMissing, ConfigurationError

from .._callables import resolved
from .._errors import BudgetExceeded, describe
from .._messages import ChatMessage
from .._models.output import problems
from .._patterns.actions import Ask, Finish, Speak, SpeakAll
from .._patterns.base import Orchestration
from .._patterns.team import current_team
from .._requests import Answer, Question
from . import records
from .draft import Draft
from .events import public
from .replies import last_words, outputs, team_reply, turn_reply
from .state import REVIEW, ROOT, TEAM, Ending, Frame, Task
from .team import RunningTeam
from .transcript import Span
from .wire import Answered, Brief, Happened, Reported


class Driver:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._state = draft.state

    async def handle(self, happened: Happened) -> None:
        if isinstance(happened, Reported):
            await self._reported(happened)
        elif isinstance(happened, Answered):
            await self._answered(happened)
        elif happened.seed == self._state.info.seed:
            self._draft.checkpoint = True
            await self._start_team(ROOT, self._state.info.orchestration, [], [])

    def _pattern(self, name: str) -> Orchestration[Any]:
        pattern = self._draft.member(name)
        if not isinstance(pattern, Orchestration):
            raise CodeMissing(f"{name!r} is no team in this version of the app: deploy one in which it is.")
        return pattern

    async def _start_team(self, id: str, name: str, inherited: list[Span], extra: Sequence[ChatMessage]) -> None:
        pattern, state = self._pattern(name), self._state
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
        for message in extra:
            self._draft.say(id, message)
        frame.began = state.length
        await self._decide(id, "on_start")

    async def _decide(self, id: str, hook: str, *arguments: Any) -> None:
        frame, team = self._state.frames[id], RunningTeam(self._draft, id)
        pattern = self._pattern(frame.team)
        state = pattern.initial_state() if hook == "on_start" else _restored(pattern, frame)
        try:
            action = await _decision(getattr(pattern, hook), team, state, *arguments)
        except (BrokerUnavailable, CodeMissing, BudgetExceeded):
            raise
        except Exception as error:
            if id == ROOT or not self._catcher(self._state.tasks[id]):
                raise
            return await self._failed(self._state.tasks[id], describe(error), "error")
        frame.state = state.model_dump(mode="json", by_alias=True)
        turn = self._next_turn(id)
        match action:
            case Speak():
                await self._assign(Task(frame=id, turn=turn, member=action.member, brief=_brief(action, team)))
            case SpeakAll(members=[_, *_]):
                frame.replies, frame.partial = dict.fromkeys(action.members), action.partial
                for member in list(frame.replies):
                    if id in self._state.frames:  # a nested team may have failed at once, and this one with it
                        brief = Brief(spans=team.spans(member))
                        await self._assign(Task(frame=id, turn=turn, member=member, brief=brief))
            case Ask():
                deadline = pattern._options.get("deadline")
                question = Question(kind=action.kind, prompt=action.prompt, agent=action.agent, deadline=deadline)
                self._draft.ask(question, id, turn)
                self._draft.checkpoint = True
            case Finish():
                await self._finish(id, action)
            case _:
                raise TypeError(f"{hook} of {frame.team!r} returned {action!r}: return Speak, SpeakAll, Ask or Finish.")

    def _next_turn(self, id: str) -> str:
        frame = self._state.frames[id]
        frame.turns += 1
        if id == ROOT:
            self._state.decisions = frame.turns
            return str(frame.turns)
        return f"{id}.{frame.turns}"

    async def _assign(self, task: Task) -> None:
        """An agent's task is sent when the turn settles. A team's begins now."""
        frame = self._state.frames[task.frame]
        if not task.caller and task.member not in frame.members:
            parts = [part.name for part in self._pattern(frame.team)._parts()]
            if task.member not in parts:
                raise ConfigurationError(
                    f"The team {frame.team!r} has no member {task.member!r}, only {frame.members}."
                )
        self._state.tasks[task.key] = task
        if isinstance(self._draft.member(task.member), Orchestration):
            task.waiting = [TEAM]
            await self._start_team(task.key, task.member, task.brief.spans, task.brief.extra)

    async def _finish(self, id: str, finish: Finish) -> None:
        frame, result = self._state.frames[id], finish.result
        if frame.output_from:
            result = outputs(await self._draft.transcript(), id, frame)
        if id == ROOT:
            details = to_jsonable_python(dict(finish.details))
            self._draft.outcome = {"result": records.store_result(result), "details": details}
            self._draft.checkpoint = True
            return self._draft.end(Ending(state="completed", stop_reason=finish.stop_reason))
        del self._state.frames[id]
        await self._spoke(self._state.tasks[id], [team_reply(frame.team, result)])

    async def _reported(self, reported: Reported) -> None:
        state, report = self._state, reported.report
        if (task := state.sender_of(reported)) is None:
            return
        for usage in report.charges.values():
            self._draft.charge(task.member, usage)
        task.message_id, task.steps = "", report.steps
        task.paid = [name for name in (*task.paid, *report.charges) if name in report.steps]
        if report.error:
            await self._failed(task, report.error, report.stop_reason)
        elif report.questions or report.delegations:
            task.waiting = [*report.questions, *report.delegations]
            for need, question in report.questions.items():
                self._draft.ask(
                    question.model_copy(update={"agent": task.member}), task.frame, task.key, task.key, need
                )
            for need, work in report.delegations.items():
                brief, turn = Brief(extra=[ChatMessage(content=work.task)]), f"{task.key}.{need}"
                await self._assign(
                    Task(frame=task.frame, turn=turn, member=work.member, brief=brief, caller=(task.key, need))
                )
        elif not reported.interrupted:
            state.turns += 1
            self._draft.checkpoint = state.keeps_checkpoint()
            await self._spoke(task, report.messages)

    async def _spoke(self, task: Task, messages: list[ChatMessage]) -> None:
        frame = self._state.frames[task.frame]
        if task.caller or task.member not in frame.review:
            return await self._accept(task, messages)
        task.draft, task.waiting = messages, [REVIEW]
        deadline = self._pattern(frame.team)._options.get("deadline")
        question = Question(
            kind="review", prompt=turn_reply(task, messages).content, agent=task.member, deadline=deadline
        )
        self._draft.ask(question, task.frame, task.key, task.key, REVIEW)

    async def _accept(self, task: Task, messages: list[ChatMessage]) -> None:
        draft, frame, reply = self._draft, self._state.frames[task.frame], turn_reply(task, messages)
        del self._state.tasks[task.key]
        where = {"team": frame.team, "agent": task.member, "turn": task.turn}
        data = {"number": self._state.turns}
        if task.member in frame.output_from and not task.caller:
            data["output"] = True
        draft.event("message", message=public(reply), data=data, **where)
        if reply.error or not (reply.content or reply.tool_calls):
            draft.event("warning", text=reply.error or f"{task.member} gave an empty reply.", **where)
        if task.caller:
            caller, need = task.caller
            return _resume(
                self._state.tasks[caller], need, Answer(approve=not reply.error, text=reply.error or reply.content)
            )
        if frame.replies is None:
            for message in messages:
                draft.say(task.frame, message)
            return await self._decide(task.frame, "on_reply", reply)
        frame.replies[task.member] = messages
        if all(each is not None for each in frame.replies.values()):
            # In member order, so that the transcript does not depend on who was fastest.
            gathered, frame.replies = frame.replies, None
            replies = []
            for member, said in gathered.items():
                for message in said or ():
                    draft.say(task.frame, message)
                replies.append(last_words(member, said or []))
            await self._decide(task.frame, "on_replies", replies)

    async def _failed(self, task: Task, error: str, stop_reason: str) -> None:
        if stop_reason != "error":
            return self._draft.end(Ending(state="failed", stop_reason=stop_reason, error=error))
        cause = f"{task.member} failed: {error}"
        if (catcher := self._catcher(task)) is None:
            return self._draft.end(Ending(state="failed", stop_reason=stop_reason, error=cause))
        self._abandon(catcher.key)
        await self._accept(catcher, [ChatMessage(role="assistant", name=catcher.member, error=cause)])

    def _catcher(self, task: Task) -> Task | None:
        """The nearest task, from this one outwards, that may have an error as its reply."""
        frame = self._state.frames[task.frame]
        if task.caller or (frame.replies is not None and frame.partial):
            return task
        return None if task.frame == ROOT else self._catcher(self._state.tasks[task.frame])

    def _abandon(self, id: str) -> None:
        frames, requests = self._state.remove_frame(id)
        self._draft.abandoned.update(frames)
        for request in requests:
            self._draft.withdraw(request)

    async def _answered(self, answered: Answered) -> None:
        state, draft = self._state, self._draft
        asked = state.requests.get(answered.request_id)
        if asked is None:
            return
        kind, team, answer = asked.question.kind, state.frames[asked.frame].team, answered.answer
        if answer is None and kind != "approval":
            error = f"Nobody answered the {kind} request of {team!r} before its deadline."
            return draft.end(Ending(state="failed", stop_reason="unanswered", error=error))
        answer = answer or Answer(approve=False, text="Nobody approved it in time.")
        del state.requests[answered.request_id]
        draft.withdraw(answered.request_id)
        data = {"request_id": answered.request_id, "expired": answered.expired, **answer.model_dump(exclude={"text"})}
        draft.event("answer", team=team, agent=asked.question.agent, text=answer.text, data=data)
        if asked.task is None:
            if kind == "input":
                RunningTeam(draft, asked.frame).say(ChatMessage(content=answer.text or ""))
            return await self._decide(asked.frame, "on_answer", answer)
        task = state.tasks[asked.task]
        if asked.need != REVIEW:
            _resume(task, asked.need, answer)
        elif answer.approve:
            await self._accept(task, task.draft)
        else:
            del state.tasks[task.key]
            extra = [*task.brief.extra, *task.draft, ChatMessage(content=answer.text or "")]
            brief = task.brief.model_copy(update={"extra": extra})
            await self._assign(
                Task(frame=task.frame, turn=self._next_turn(task.frame), member=task.member, brief=brief)
            )


async def _decision(hook: Callable[..., Any], team: RunningTeam, *arguments: Any) -> Any:
    outer = current_team.set(team)
    try:
        return await resolved(hook(*arguments, team))
    finally:
        current_team.reset(outer)


def _restored(pattern: Orchestration[Any], frame: Frame) -> Any:
    try:
        return pattern._state_type.model_validate(frame.state)
    except ValidationError as error:
        raise CodeMissing(
            f"This version of the team {frame.team!r} cannot read the run's state ({problems(error)}): "
            "deploy one that can, or cancel the run."
        ) from None


def _resume(task: Task, need: str, answer: Answer) -> None:
    task.answers[need] = answer
    task.waiting.remove(need)


def _brief(speak: Speak, team: RunningTeam) -> Brief:
    return Brief(
        spans=team.spans(speak.member) if speak.messages is None else [],
        extra=list(speak.messages or ()),
        instructions=speak.instructions,
        signals=list(speak.signals),
        tool_history=speak.tool_history,
        hidden_tools=list(speak.hidden_tools),
    )
