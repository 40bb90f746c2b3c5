"""How a run begins: anew, as the retry of a failed one, or as a fork from a checkpoint."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from ..._messages import ChatMessage
from ..._patterns.base import Orchestration
from ..._requests import Answer
from ..stored import names
from ..stored.events import public
from ..stored.open_work import WAITS
from ..stored.state import OTHERS, OUTSIDE, REVIEW, ROOT, TEAM, RunState, is_under_way
from ..stored.unreported import may_have_any, unreported_calls
from ..stored.wire import Answered, Begin, Signalled, Start, Trigger
from .decision import Decision
from .turn import ManagerTurn


def position(saved: Mapping[str, Any]) -> dict[str, Any]:
    """What one run of a conversation hands to the next."""
    return {name: saved[name] for name in ("length", "tip", "decisions", "has_line") if name in saved}


def opening_state(start: Start, saved: Mapping[str, Any]) -> RunState:
    if start.info.retry_of:
        state = RunState.load(saved)
        state.info, state.ending, state.budget = start.info, None, start.budget or state.budget
        return state
    if start.checkpoint is None:
        return RunState(info=start.info, budget=start.budget, metadata=start.metadata, **position(saved))
    kept = start.checkpoint if is_under_way(start.checkpoint) else position(start.checkpoint)
    budget = start.budget or start.checkpoint.get("budget")
    kept = {name: value for name, value in kept.items() if name != "before"}
    state = RunState.load({**kept, "info": start.info, "metadata": start.metadata, "budget": budget, "ending": None})
    if state.log_start is None:  # so no work log was copied for the fork
        state.log_length = 0
    state.forked_at = state.turns
    return state


def _restart_turns(decision: Decision) -> None:
    """In a fork, an unfinished turn begins anew: an approval given in the original must not cover a second call."""
    work = decision.work
    for assignment in work.tasks.values():
        assignment.message_id = ""  # that message went to the original's members, or its timer is the original's
    for assignment in [each for each in work.tasks.values() if each.caller]:
        decision.drop(assignment)
    for assignment in work.tasks.values():
        assignment.steps, assignment.paid = {}, []
        assignment.brief.sent_before = assignment.brief.sent_before and 0
        assignment.answers = assignment.answers if assignment.kind == "hook" else {}
        assignment.waiting = [need for need in assignment.waiting if need in (TEAM, REVIEW, OTHERS, OUTSIDE)]
        work.put(assignment)


async def left_unreported(turn: ManagerTurn, saved: Mapping[str, Any]) -> list[ChatMessage]:
    """The tool calls of the conversation's previous run that have not reached its transcript."""
    if not may_have_any(saved.get("ending", {}).get("state", ""), saved):
        return []
    previous = RunState.load(saved)
    transcript = await turn.transcripts.load(names.scope_of(previous.info.conversation_id), previous.transcript_end)
    return await unreported_calls(turn.runtime, previous.info, transcript[: previous.length])


def carry_over(decision: Decision, unreported: Sequence[ChatMessage]) -> None:
    for message in unreported:
        decision.say(ROOT, message)
    if unreported:  # an interrupted decision may have named a consultation, whose name must not come again
        decision.state.decisions += 1


def open_run(decision: Decision, start: Start) -> Trigger | None:
    """Returns what the pattern must now be told, if anything."""
    state, info = decision.state, start.info
    decision.begin()
    if info.retry_of:
        _open_retry(decision)
        return None
    if state.frames:
        return _open_fork(decision, start)
    for message in start.history:
        decision.say(ROOT, message)
    decision.note_before_task(_before(decision, start))
    _say_task(decision, start)
    state.task_length = len(start.task)
    pattern = decision.turn.app.member(info.orchestration)
    if isinstance(pattern, Orchestration):
        state.budget = state.budget or pattern._options.get("budget")
        if not (start.invoked or info.fork_of):
            decision.warn_of_transforms(pattern, "the run was submitted through a client")
    if start.begins_at and start.begins_at > time.time():
        state.begins_at = start.begins_at
        return None
    return Begin(seed=info.seed)


def _before(decision: Decision, start: Start) -> dict[str, Any] | None:
    if start.checkpoint and not start.task:
        return start.checkpoint.get("before")
    return {"length": decision.state.length, "tip": decision.state.tip, "decisions": decision.state.decisions}


def _say_task(decision: Decision, start: Start) -> None:
    for message in start.task:
        decision.say(ROOT, message)
        decision.event("message", team=start.info.orchestration, agent=message.name, message=public(message))


def _open_retry(decision: Decision) -> None:
    state = decision.state
    if not (state.frames or state.held):
        return decision.fail("The failed run was too large to keep, so it cannot be retried: fork it.")
    for place, held in enumerate(state.held):
        if isinstance(held, Signalled):  # now, so that none that is sent to the retry overtakes it
            decision.keep_signal(held)
            state.held[place] = Signalled(seed=held.seed, name=held.name, kept=True)
    for wait in list(decision.work.each(WAITS)):
        if wait.until is None and wait.seconds is not None:
            wait.until = decision.now() + wait.seconds
            decision.work.put(wait)
    answered = {held.request_id for held in decision.redeliver_held() if isinstance(held, Answered)}
    for id in state.requests:
        if id not in answered:
            decision.announce(id)


def _open_fork(decision: Decision, start: Start) -> Answered | None:
    state = decision.state
    decision.note_before_task(_before(decision, start))
    asked = dict(state.requests)
    for id in asked:  # they are the original's, so they must not be withdrawn
        decision.work.set("requests", id, None)
    _restart_turns(decision)
    for id, request in asked.items():
        outlives_turns = request.task is None or request.need in (REVIEW, OUTSIDE)
        if outlives_turns and request.frame in state.frames:
            decision.ask(request.question, request.frame, id, request.task, request.need)
    inputs = [id for id, each in state.requests.items() if each.question.kind == "input"]
    if start.task and len(inputs) == 1 and not (start.task[0].images or start.task[0].files):
        return Answered(request_id=inputs[0], answer=Answer(text=start.task[0].content))
    _say_task(decision, start)
    for assignment in state.tasks.values():
        if assignment.kind == "member":
            assignment.brief.extra += start.task
            decision.work.put(assignment)
    return None
