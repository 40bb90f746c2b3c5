"""Turns a manager's draft into the effects of its turn."""

import time
from typing import Any

from runtime_core import AgentId, CodeMissing, Effects, TopicId

from .. import _budget
from .._agents.member import Agent
from .._errors import BudgetExceeded
from .._requests import Request
from . import events, names, records
from .draft import Draft
from .state import Ending, RunState, Task
from .wire import Answered, Prompt, RunEnded, RunInfo

_LARGEST_TAIL = 4096
_NOT_FOR_FORKS = frozenset({"info", "metadata", "trace", "usage", "held", "steps", "paid"})


def settle(draft: Draft) -> dict[str, Any]:
    """Returns the state to save."""
    state, scope, effects = draft.state, draft.scope, draft.ctx.effects
    stored = [entry.stored() for entry in draft.entries]
    for entry in stored:
        effects.append(scope, names.TRANSCRIPT, entry)
    if not state.ending:
        _send_prompts(draft, stored)
    for happened in draft.resumed:  # each in a turn of its own, as it first came
        effects.tell(happened, AgentId(draft.app.name, scope), steps=draft.resumed_steps)
    for frame in draft.abandoned:
        effects.cancel(_frame_mark(draft, frame))
    for id in draft.closed:
        effects.delete_document(names.REQUEST, id)
    for request in draft.opened.values():
        _open(effects, state.info, request)
    if draft.began and not state.ending and state.budget and state.budget.time:
        records.cancel(effects.later(scope, state.budget.time), state.info, "deadline")
    for event in draft.events:
        effects.append(scope, names.events(state.info.run_id), event)
    saved = state.model_dump(exclude_defaults=True)
    if draft.checkpoint or draft.began:
        checkpoint = {name: value for name, value in saved.items() if name not in _NOT_FOR_FORKS}
        if draft.before:
            checkpoint["before"] = draft.before
        effects.append(scope, names.checkpoints(state.info.run_id), checkpoint)
    if not state.ending:
        out = [task for task in state.tasks.values() if task.message_id]
        if out:
            draft.transcripts.extend(scope, *draft.base, draft.entries)
        else:  # a person may take days
            draft.transcripts.drop(scope)
        progress = _progress(saved)
        progress["active"] = [task.member for task in out]
        if len(state.tasks) > len(out):  # otherwise nothing is nested, and all paths are empty
            progress["paths"] = [task.path for task in out]
        records.put_run(effects, saved["info"], "waiting" if state.requests else "running", **progress)
    elif draft.ended:
        draft.transcripts.drop(scope)
        ending = state.ending
        end = {"ended": time.time(), "stop_reason": ending.stop_reason, "error": ending.error}
        records.put_run(effects, saved["info"], ending.state, **end, **_progress(saved), **draft.outcome)
        _close(effects, state.info, ending, draft.app.retention)
    return saved


def _progress(saved: dict[str, Any]) -> dict[str, Any]:
    return {name: saved[name] for name in ("turns", "usage", "length", "metadata") if name in saved}


def _close(effects: Effects, info: RunInfo, ending: Ending, retention: float | None) -> None:
    """Announce a run's end, free its conversation, and start the conversation's retention."""
    scope, how = names.scope_of(info.conversation_id), {"state": ending.state, "stop_reason": ending.stop_reason}
    records.put_conversation(effects, info, busy=False)
    effects.append(scope, names.events(info.run_id), events.entry("run_ended", text=ending.error, data=how))
    ended = RunEnded.model_validate({**vars(info), **how})
    effects.tell(ended, TopicId(names.ended_topic(info.app), info.app), detached=True)
    if retention is not None:
        expiry = effects.later(scope, retention)
        expiry.require(names.CONVERSATION, info.conversation_id, {"_run": info.run_id})
        expiry.delete_scope(scope)


def _frame_mark(draft: Draft, frame: str) -> str:
    # Not the run's own mark: a failed run still hears what its interrupted members had finished.
    return f"{draft.scope}/{draft.state.info.run_id}:{frame}"


def _open(effects: Effects, info: RunInfo, request: Request) -> None:
    records.put_request(effects, info, request)
    if request.deadline:
        expiry = effects.later(names.scope_of(info.conversation_id), request.deadline.seconds)
        expiry.require(names.REQUEST, request.id, {"run": info.run_id})
        expiry.delete_document(names.REQUEST, request.id)
        answered = Answered(request_id=request.id, answer=request.deadline.default, expired=True)
        expiry.tell(answered, names.manager(info.app, info.conversation_id))


def _send_prompts(draft: Draft, stored: list[Any]) -> None:
    state, app = draft.state, draft.app.name
    due = [task for task in state.tasks.values() if not (task.message_id or task.waiting)]
    if not due:
        return
    for task in due:
        if not isinstance(draft.member(task.member), Agent):
            raise CodeMissing(f"{task.member!r} is no agent in this version of the app: deploy one in which it is.")
    try:
        _check_budget(state, len(due))
    except BudgetExceeded as error:
        return draft.end(Ending(state="failed", stop_reason=error.stop_reason, error=str(error)))
    tail = stored if sum(entry.size() for entry in draft.entries) <= _LARGEST_TAIL else []
    me, groups = AgentId(app, draft.scope), dict[str, list[Task]]()
    for task in due:
        groups.setdefault(task.turn, []).append(task)
    for tasks in groups.values():
        publish = len(tasks) > 1 and _is_whole_team(draft, tasks)
        for task in tasks[:1] if publish else tasks:
            key = names.member_key(draft.scope, task.path)
            topic = names.team_topic(app, (each.member for each in tasks)) if publish else None
            id = draft.ctx.effects.tell(
                _prompt(draft, task, tail),
                TopicId(topic, key) if topic else AgentId(names.member_type(app, task.member), key),
                reply_to=me,
                mark=_frame_mark(draft, task.frame),
                steps=task.steps,
            )
            for sent in tasks if publish else [task]:
                sent.message_id, sent.steps = id, {}


def _check_budget(state: RunState, due: int) -> None:
    budget = state.budget
    out = sum(bool(task.message_id) for task in state.tasks.values())
    if state.turns - state.forked_at + out + due > (
        budget.turns if budget and budget.turns is not None else _budget.DEFAULT_TURNS
    ):
        raise BudgetExceeded("turn_budget")
    if budget:
        _budget.check(budget, state.spent())


def _is_whole_team(draft: Draft, tasks: list[Task]) -> bool:
    """Whether these fresh tasks are for exactly the subscribers of their team's topic."""
    members = getattr(draft.member(draft.state.frames[tasks[0].frame].team), "members", ())
    agents = {member.name for member in members if isinstance(member, Agent)}
    shapes = {tuple(span[:3] for span in task.brief.spans) for task in tasks}
    fresh = not any(task.steps or task.answers or task.brief.extra for task in tasks)
    return fresh and len(shapes) == 1 and agents == {task.member for task in tasks}


def _prompt(draft: Draft, task: Task, tail: list[Any]) -> Prompt:
    state = draft.state
    return Prompt(
        run_id=state.info.run_id,
        seed=state.info.seed,
        team=state.frames[task.frame].team,
        turn=task.turn,
        brief=task.brief,
        length=state.length,
        tip=state.tip,
        tail=tail if task.brief.spans else [],
        tip_before_tail=draft.base[1],
        answers=task.answers,
        paid=task.paid,
        budget=state.budget,
        spent=state.spent() if state.budget else None,
        metadata=state.metadata,
        deltas=state.frames[task.frame].deltas,
    )
