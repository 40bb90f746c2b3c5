"""How a run begins: anew, as the retry of a failed one, or as a fork from a checkpoint."""

from collections.abc import Mapping
from typing import Any

from .._patterns.base import Orchestration
from .draft import Draft
from .events import public
from .state import ROOT, RunState
from .wire import Answered, Begin, Start


def opening_state(start: Start, saved: Mapping[str, Any]) -> RunState:
    if start.info.retry_of:
        state = RunState.model_validate(saved)
        state.info, state.ending, state.budget = start.info, None, start.budget or state.budget
        return state
    before = start.checkpoint or saved
    if _is_under_way(start):
        fresh = {"info": start.info, "metadata": start.metadata, "ending": None, "usage": {}}
        state = RunState.model_validate({**before, **fresh})
        state.budget = start.budget or state.budget
        for task in state.tasks.values():
            task.message_id = ""
        return state
    kept = {name: before[name] for name in ("length", "tip", "decisions") if name in before}
    return RunState(info=start.info, budget=start.budget, metadata=start.metadata, **kept)


def open_run(draft: Draft, start: Start) -> Begin | None:
    """Returns what the pattern must now be told, if anything."""
    state, info = draft.state, start.info
    draft.began = True
    draft.event("run_started", team=info.orchestration, text=info.task)
    for message in start.history:
        draft.say(ROOT, message)
    draft.before = {"length": state.length, "tip": state.tip, "decisions": state.decisions}
    for message in start.task:
        draft.say(ROOT, message)
        draft.event("message", team=info.orchestration, agent=message.name, message=public(message))
    if not (info.retry_of or _is_under_way(start)):
        pattern = draft.member(info.orchestration)
        if isinstance(pattern, Orchestration):
            state.budget = state.budget or pattern._options.get("budget")
        return Begin(seed=info.seed)
    for task in state.tasks.values():
        task.brief.extra += start.task
    if info.fork_of:
        asked, state.requests = state.requests, {}
        for id, request in asked.items():
            draft.ask(request.question, request.frame, id, request.task, request.need)
    else:
        answered = {held.request_id for held in state.held if isinstance(held, Answered)}
        for id in state.requests.keys() - answered:
            draft.announce(id)
    return None


def _is_under_way(start: Start) -> bool:
    return bool(start.checkpoint and start.checkpoint.get("frames"))
