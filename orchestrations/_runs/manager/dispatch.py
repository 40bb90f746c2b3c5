"""The last part of every decision: the prompts for the agents whose turn has come, if the budget allows."""

from typing import Any

from runtime_core import AgentId, TopicId

from ... import _budget
from ..._agents.member import Agent
from ..._errors import BudgetExceeded
from ..._messages import Usage
from ..stored import names
from ..stored.state import Assignment
from ..stored.wire import Prompt
from .decision import Decision

_LARGEST_TAIL = 4096


async def dispatch(decision: Decision) -> None:
    state, app = decision.state, decision.turn.app
    due = [each for each in state.tasks.values() if not (each.message_id or each.waiting)]
    if state.ending or not due:
        return
    by_turn: dict[str, list[Assignment]] = {}
    for assignment in due:
        app.agent(assignment.member)
        by_turn.setdefault(assignment.turn, []).append(assignment)
    spent_earlier = await decision.spent(state.info.tries[:-1]) if _budget.limits_usage(state.budget) else None
    try:
        await _check_budget(decision, len(due))
    except BudgetExceeded as error:
        return decision.fail(str(error), error.stop_reason)
    entries = decision.changes.entries
    tail = [entry.stored() for entry in entries] if sum(entry.size() for entry in entries) <= _LARGEST_TAIL else []
    for together in by_turn.values():
        if len(together) > 1 and _is_whole_team(decision, together):
            topic = names.team_topic(app.name, (each.member for each in together))
            key = names.member_key(decision.scope, together[0].path)
            decision.dispatch(_prompt(decision, together[0], tail, spent_earlier), TopicId(topic, key), together)
            continue
        for assignment in together:
            key = names.member_key(decision.scope, assignment.path)
            member = AgentId(names.member_type(app.name, assignment.member), key)
            decision.dispatch(_prompt(decision, assignment, tail, spent_earlier), member, [assignment])


async def _check_budget(decision: Decision, due: int) -> None:
    state, budget = decision.state, decision.state.budget
    out = sum(bool(assignment.message_id) for assignment in state.tasks.values())
    if state.turns - state.forked_at + out + due > (
        budget.turns if budget and budget.turns is not None else _budget.DEFAULT_TURNS
    ):
        raise BudgetExceeded("turn_budget")
    if _budget.limits_usage(budget):
        _budget.check(budget, await decision.spent(state.info.tries))


def _is_whole_team(decision: Decision, assignments: list[Assignment]) -> bool:
    """Whether these fresh assignments are for exactly the subscribers of their team's topic."""
    members = getattr(decision.turn.app.member(decision.state.frames[assignments[0].frame].team), "members", ())
    agents = {member.name for member in members if isinstance(member, Agent)}
    shapes = {tuple(span[:3] for span in assignment.brief.spans) for assignment in assignments}
    fresh = not any(assignment.steps or assignment.answers or assignment.brief.extra for assignment in assignments)
    return fresh and len(shapes) == 1 and agents == {assignment.member for assignment in assignments}


def _prompt(decision: Decision, assignment: Assignment, tail: list[Any], spent: Usage | None) -> Prompt:
    state = decision.state
    return Prompt(
        run_id=state.info.run_id,
        seed=state.info.seed,
        team=state.frames[assignment.frame].team,
        turn=assignment.turn,
        brief=assignment.brief,
        length=state.length,
        tip=state.tip,
        tail=tail if assignment.brief.spans else [],
        tip_before_tail=decision.stored_end.writer,
        answers=assignment.answers,
        paid=assignment.paid,
        budget=state.budget,
        spent=spent,
        metadata=state.metadata,
        deltas=state.frames[assignment.frame].deltas,
    )
