"""What follows when an assignment ends: with a reply, a failure, an answer, a signal or a timer."""

import json
from typing import Any, Protocol

from ..._agents.tool_agent import value_of
from ..._messages import ChatMessage
from ..._patterns.actions import Done
from ..._requests import Answer, Question
from ..stored.events import public
from ..stored.open_work import GATHERED
from ..stored.state import OTHERS, OUTSIDE, REVIEW, ROOT, Assignment
from ..stored.wire import Answered, MemberOutcome, Signalled, TimerDue, Trigger
from . import assigning
from .decision import Decision
from .replies import answer_to_caller, last_words, turn_reply
from .team import RunningTeam

_WIDE = 16
_NOT_DONE = "Not done, because a person had more to say first."
_NOT_IN_TIME = "did not come in time."


def forget_timeout(assignment: Assignment, error: str) -> None:
    """If a member failed because a signal did not come, have it wait again when its run is retried."""
    for need, answer in list(assignment.answers.items()):
        if not answer.approve and answer.text and answer.text.endswith(_NOT_IN_TIME) and answer.text in error:
            del assignment.answers[need]


def _with_signals_undone(assignment: Assignment, draft: list[ChatMessage]) -> list[ChatMessage]:
    """A draft's handoff, say, has not taken place."""
    signals = {signal.name for signal in assignment.brief.signals}
    calls = {call.id for message in draft for call in message.tool_calls if call.name in signals}
    return [each.model_copy(update={"content": _NOT_DONE}) if each.tool_call_id in calls else each for each in draft]


class Driving(Protocol):
    """The driver, as this module sees it."""

    def tell_pattern(self, id: str, hook: str, *arguments: Any) -> None: ...

    def adopt(self, id: str, decided: dict[str, Any]) -> None: ...

    def assign(self, assignment: Assignment) -> None: ...

    def next_turn(self, id: str) -> str: ...


class Endings:
    """Closes assignments, puts their messages in the transcript, and says whose turn it is to hear of that."""

    def __init__(self, decision: Decision, driver: Driving) -> None:
        self._decision = decision
        self._state = decision.state
        self._work = decision.work
        self._driver = driver

    def handle(self, trigger: Trigger) -> None:
        match trigger:
            case MemberOutcome():
                self._on_outcome(trigger)
            case Answered():
                self._on_answer(trigger)
            case Signalled():
                self._on_signal(trigger)
            case TimerDue():
                self._on_timer(trigger)

    def spoke(self, assignment: Assignment, messages: list[ChatMessage]) -> None:
        frame = self._work.frames[assignment.frame]
        if assignment.caller or assignment.member not in frame.review:
            return self._accept(assignment, messages)
        assignment.draft, assignment.waiting = messages, [REVIEW]
        self._work.put(assignment)
        deadline = self._decision.turn.app.pattern(frame.team)._options.get("deadline")
        prompt = turn_reply(assignment, messages).content
        question = Question(kind="review", prompt=prompt, agent=assignment.member, deadline=deadline)
        self._decision.ask(question, assignment.frame, assignment.key, assignment.key, REVIEW)

    def failed(self, assignment: Assignment, error: str, stop_reason: str = "error") -> None:
        if stop_reason != "error":
            return self._decision.fail(error, stop_reason)
        cause = f"{assignment.member} failed: {error}"
        if (catcher := self.catcher(assignment)) is None:
            return self._decision.fail(cause)
        self._decision.drop(catcher)
        self._accept(catcher, [ChatMessage(role="assistant", name=catcher.member, error=cause)])

    def catcher(self, assignment: Assignment) -> Assignment | None:
        """The nearest assignment, from this one outwards, that may have an error as its reply."""
        frame = self._work.frames[assignment.frame]
        if assignment.caller or assignment.step or (frame.gathering and frame.partial):
            return assignment
        return None if assignment.frame == ROOT else self.catcher(self._work.tasks[assignment.frame])

    def deliver_signal(self, name: str) -> None:
        if match := self._work.take_match(name):
            self._end_wait(match[0], match[1].value, None)

    def _on_outcome(self, outcome: MemberOutcome) -> None:
        report = outcome.report
        if (assignment := self._work.sender_of(outcome)) is None:
            return
        for usage in report.charges.values():
            self._decision.charge(assignment.member, usage)
        assignment.message_id, assignment.steps = "", report.steps
        assignment.paid = [name for name in (*assignment.paid, *report.charges) if name in report.steps]
        assignment.waiting = [*report.questions, *report.delegations, *report.waits]
        forget_timeout(assignment, report.error or "")
        self._work.put(assignment)
        if report.error:
            self.failed(assignment, report.error, report.stop_reason)
        elif assignment.waiting:
            for need, question in report.questions.items():
                asked = question.model_copy(update={"agent": assignment.member})
                self._decision.ask(asked, assignment.frame, assignment.key, assignment.key, need)
            for needed in assigning.for_needs(self._decision, assignment, report):
                self._driver.assign(needed)
        elif report.decided:
            self._work.remove(assignment)
            self._driver.adopt(assignment.frame, report.decided)
        elif report.heard is not None and report.heard < self._state.sent:
            self._redo(assignment, report.messages, [])  # its reply crossed a message, which it now hears
        elif not outcome.interrupted:
            self._state.turns += 1
            if self._keeps_checkpoint(assignment):
                self._decision.checkpoint()
            self.spoke(assignment, report.messages)

    def _keeps_checkpoint(self, ending: Assignment) -> bool:
        """Inside a wide `SpeakAll`, a turn gets one only when the open assignments have halved."""
        left, id = len(self._work.tasks) - self._work.count(GATHERED) - 1, ending.frame
        while self._work.frames[id].gathering <= _WIDE:
            if id == ROOT:
                return True
            id = self._work.tasks[id].frame
        return left.bit_count() <= 1

    def _accept(self, assignment: Assignment, messages: list[ChatMessage]) -> None:
        decision, id, reply = self._decision, assignment.frame, turn_reply(assignment, messages)
        if assignment.kind != "tool" or reply.error:
            self._announce(assignment, reply)
        if self._work.frames[id].gathering and not assignment.caller:
            return self._gather(assignment, messages)
        self._work.remove(assignment)
        if assignment.caller:
            decision.keep_tool_calls(assignment.key, messages)
            return self._resume(*assignment.caller, answer_to_caller(reply))
        for message in messages:
            decision.say(id, message)
        if not assignment.step:
            return self._driver.tell_pattern(id, "on_reply", reply)
        value = reply if assignment.kind == "member" else None if reply.error else value_of(messages)
        self._driver.tell_pattern(id, "on_done", Done(assignment.step, value, reply.error))

    def _announce(self, assignment: Assignment, reply: ChatMessage) -> None:
        frame = self._work.frames[assignment.frame]
        where = {"team": frame.team, "agent": assignment.member, "turn": assignment.turn}
        data = {"number": self._state.turns}
        if assignment.member in frame.output_from and not assignment.caller:
            data["output"] = True
        self._decision.event("message", message=public(reply), data=data, **where)
        if reply.error or not (reply.content or reply.tool_calls):
            self._decision.event("warning", text=reply.error or f"{assignment.member} gave an empty reply.", **where)

    def _gather(self, assignment: Assignment, messages: list[ChatMessage]) -> None:
        id, work = assignment.frame, self._work
        assignment.draft, assignment.waiting, assignment.message_id, assignment.steps = messages, [OTHERS], "", {}
        work.put(assignment)
        if work.has_unfinished(id):
            return
        # In member order, so that the transcript does not depend on who was fastest.
        gathered = sorted(work.in_frame(id), key=lambda each: each.place)
        for each in gathered:
            work.remove(each)
            for message in each.draft:
                self._decision.say(id, message)
        work.frames[id].gathering = 0
        work.set("frames", id, work.frames[id])
        self._driver.tell_pattern(id, "on_replies", [last_words(each.member, each.draft) for each in gathered])

    def _resume(self, key: str, need: str, answer: Answer) -> None:
        assignment = self._work.tasks[key]
        assignment.answers[need] = answer
        assignment.waiting.remove(need)
        self._work.put(assignment)

    def _on_answer(self, answered: Answered) -> None:
        decision, asked = self._decision, self._work.requests.get(answered.request_id)
        if asked is None:
            return
        kind, team, answer = asked.question.kind, self._work.frames[asked.frame].team, answered.answer
        if answer is None and kind != "approval":
            return decision.fail(f"Nobody answered the {kind} request of {team!r} before its deadline.", "unanswered")
        answer = answer or Answer(approve=False, text="Nobody approved it in time.")
        decision.withdraw([answered.request_id])
        data = {"request_id": answered.request_id, "expired": answered.expired, **answer.model_dump(exclude={"text"})}
        if answer.by is None:
            del data["by"]
        decision.event("answer", team=team, agent=asked.question.agent, text=answer.text, data=data)
        if kind == "input":
            RunningTeam(decision, asked.frame).say(ChatMessage(content=answer.text or ""))
        if asked.task is None:
            return self._driver.tell_pattern(asked.frame, "on_answer", answer)
        assignment = self._work.tasks[asked.task]
        if asked.need == OUTSIDE:
            self._work.remove(assignment)
            self._driver.tell_pattern(asked.frame, "on_done", Done(assignment.step, answer))
        elif asked.need != REVIEW:
            self._resume(asked.task, asked.need, answer)
        elif answer.approve:
            self._accept(assignment, assignment.draft)
        else:
            self._redo(assignment, assignment.draft, [ChatMessage(content=answer.text or "")])

    def _redo(self, rejected: Assignment, draft: list[ChatMessage], guidance: list[ChatMessage]) -> None:
        self._work.remove(rejected)
        draft = _with_signals_undone(rejected, draft)
        self._decision.keep_tool_calls(rejected.frame, draft, to=rejected.member)
        extra = [*rejected.brief.extra, *draft, *guidance]
        same = rejected.model_dump(include={"frame", "member", "step", "place", "repeat"})
        sees = "all" if rejected.brief.tool_history == "all" else "own"  # or it would make the draft's calls again
        brief = rejected.brief.model_copy(update={"extra": extra, "tool_history": sees})
        self._driver.assign(Assignment(**same, turn=self._driver.next_turn(rejected.frame), brief=brief))

    def _on_signal(self, signalled: Signalled) -> None:
        self._decision.keep_signal(signalled)
        self.deliver_signal(signalled.name)

    def _on_timer(self, timer: TimerDue) -> None:
        if (assignment := self._work.tasks.get(timer.assignment)) is None:
            return  # its signal came first, or it was cancelled
        if timer.early:
            self._state.skipped += max((assignment.until or 0) - self._decision.now(), 0)
        timed_out = f"The signal {assignment.name!r} {_NOT_IN_TIME}" if assignment.kind == "signal" else None
        self._end_wait(assignment, None, timed_out)

    def _end_wait(self, assignment: Assignment, value: Any, error: str | None) -> None:
        self._work.remove(assignment)
        if assignment.caller:
            self._resume(*assignment.caller, Answer(approve=not error, text=error or json.dumps(value)))
        else:
            self._driver.tell_pattern(assignment.frame, "on_done", Done(assignment.step, value, error))
