"""How a run begins: anew, as the retry of a failed one, or as a fork from a checkpoint."""

from collections.abc import Mapping
from typing import Any

from .._patterns.base import Orchestration
from .._requests import Answer
from .draft import Draft
from .events import public
from .state import REVIEW, ROOT, TEAM, Ending, RunState
from .wire import Answered, Begin, Happened, Start


def position(saved: Mapping[str, Any]) -> dict[str, Any]:
    """What one run of a conversation hands to the next."""
    return {name: saved[name] for name in ("length", "tip", "decisions") if name in saved}


def opening_state(start: Start, saved: Mapping[str, Any]) -> RunState:
    if start.info.retry_of:
        state = RunState.model_validate(saved)
        state.info, state.ending, state.budget = start.info, None, start.budget or state.budget
        return state
    if start.checkpoint is None:
        return RunState(info=start.info, budget=start.budget, metadata=start.metadata, **position(saved))
    kept = start.checkpoint if start.checkpoint.get("frames") else position(start.checkpoint)
    budget = start.budget or start.checkpoint.get("budget")
    state = RunState.model_validate(
        {**kept, "info": start.info, "metadata": start.metadata, "budget": budget, "ending": None}
    )
    state.forked_at = state.turns
    _restart_turns(state)
    return state


def _restart_turns(state: RunState) -> None:
    """In a fork, an unfinished turn begins anew: an approval given in the original must not cover a second call."""
    for key in [key for key, task in state.tasks.items() if task.caller]:
        state.tasks.pop(key, None)
        state.remove_frame(key)
    for task in state.tasks.values():
        task.message_id, task.steps, task.paid, task.answers = "", {}, [], {}
        task.waiting = [need for need in task.waiting if need in (TEAM, REVIEW)]
    state.requests = {id: asked for id, asked in state.requests.items() if asked.task is None or asked.need == REVIEW}


def open_run(draft: Draft, start: Start) -> Happened | None:
    """Returns what the pattern must now be told, if anything."""
    state, info = draft.state, start.info
    draft.began = True
    draft.event("run_started", team=info.orchestration, text=info.task)
    if info.retry_of:
        _open_retry(draft)
        return None
    if state.frames:
        return _open_fork(draft, start)
    for message in start.history:
        draft.say(ROOT, message)
    draft.before = _before(draft, start)
    _say_task(draft, start)
    pattern = draft.member(info.orchestration)
    if isinstance(pattern, Orchestration):
        state.budget = state.budget or pattern._options.get("budget")
    return Begin(seed=info.seed)


def _before(draft: Draft, start: Start) -> dict[str, Any] | None:
    if start.checkpoint and not start.task:
        return start.checkpoint.get("before")
    return {"length": draft.state.length, "tip": draft.state.tip, "decisions": draft.state.decisions}


def _say_task(draft: Draft, start: Start) -> None:
    for message in start.task:
        draft.say(ROOT, message)
        draft.event("message", team=start.info.orchestration, agent=message.name, message=public(message))


def _open_retry(draft: Draft) -> None:
    state = draft.state
    if not (state.frames or state.held):
        error = "The failed run was too large to keep, so it cannot be retried: fork it."
        return draft.end(Ending(state="failed", stop_reason="error", error=error))
    draft.resumed, draft.resumed_steps, state.held, state.steps = state.held, state.steps, [], {}
    answered = {held.request_id for held in draft.resumed if isinstance(held, Answered)}
    for id in state.requests:
        if id not in answered:
            draft.announce(id)


def _open_fork(draft: Draft, start: Start) -> Answered | None:
    state = draft.state
    draft.before = _before(draft, start)
    asked, state.requests = state.requests, {}
    for id, request in asked.items():
        draft.ask(request.question, request.frame, id, request.task, request.need)
    inputs = [id for id, each in state.requests.items() if each.question.kind == "input" and each.task is None]
    if start.task and len(inputs) == 1 and not start.task[0].images:
        return Answered(request_id=inputs[0], answer=Answer(text=start.task[0].content))
    _say_task(draft, start)
    for task in state.tasks.values():
        task.brief.extra += start.task
    return None
