"""Holding a tenant to its number of runs at work: what a run's manager does, and what the tenant's own actor does."""

import asyncio
from collections.abc import Mapping
from typing import Any, get_args

from runtime_core import Effects

from ..._tenants import Lane, Priority
from ..stored import names, seats
from ..stored.open_work import AT_WORK, DUE
from ..stored.wire import RunInfo, Seated
from .decision import Decision
from .turn import ManagerTurn

_AT_ONCE = 100


def may_work(decision: Decision) -> bool:
    """If not, the run now waits for a seat, and is told when it has one."""
    state = decision.state
    if not state.seat and (limits := decision.turn.app.limits_of(state.info.tenant)) and limits.runs:
        state.seat, decision.changes.wants_seat = "wanted", True
    return state.seat != "wanted"


def store_seat(decision: Decision, effects: Effects) -> None:
    """Ask for the seat that the decision wants, or give up one that the run has no more use for."""
    state, work = decision.state, decision.work
    if state.seat and (state.ending or (state.seat == "held" and not (work.count(AT_WORK) or work.count(DUE)))):
        state.seat = ""
        effects.delete_document(names.SEAT, state.info.run_id)
    elif decision.changes.wants_seat:
        seats.put(effects, state.info, held=False)
    else:
        return
    seats.have_filled(effects, state.info.app, state.info.tenant or "")


async def fill_seats(turn: ManagerTurn, tenant: str, saved: Mapping[str, Any]) -> dict[str, Any]:
    """Priorities share the seats as lanes share slots. `saved` has the virtual time of each that waits."""
    store, app, limits = turn.runtime.store, turn.app.name, turn.app.limits_of(tenant)
    free, due = _AT_ONCE, dict(saved)
    if limits and limits.runs:
        held = await store.documents(names.SEAT, seats.tags(app, tenant), limit=limits.runs)
        free = min(free, limits.runs - len(held.items))
    if not free:
        return due
    priorities: tuple[Priority, ...] = get_args(Priority)
    pages = await asyncio.gather(
        *(store.documents(names.SEAT, seats.tags(app, tenant, p), limit=free) for p in priorities)
    )
    waiting = {priority: list(page.items) for priority, page in zip(priorities, pages, strict=True) if page.items}
    step = {priority: 1 / Lane(tenant, priority).weight for priority in waiting}
    due = {priority: due.get(priority, step[priority] / 2) for priority in waiting}
    while free and (choices := [priority for priority in waiting if waiting[priority]]):
        chosen = min(choices, key=due.__getitem__)
        if not await _seat(turn, RunInfo.model_validate(waiting[chosen].pop(0).body)):
            seats.have_filled(turn.ctx.effects, app, tenant)  # the page may have had too few
            continue
        free, now = free - 1, due[chosen]
        due = {priority: time - now for priority, time in due.items()} | {chosen: step[chosen]}
    if sum(len(page.items) for page in pages) >= _AT_ONCE:
        seats.have_filled(turn.ctx.effects, app, tenant)
    return {priority: max(time, 0.0) for priority, time in due.items()}


async def _seat(turn: ManagerTurn, info: RunInfo) -> bool:
    """False if the run has ended meanwhile."""
    effects = turn.runtime.effects()
    wish = seats.tags(info.app, info.tenant or "", info.priority)
    effects.require(names.SEAT, info.run_id, {**wish, "_seed": info.seed})
    seats.put(effects, info, held=True)
    effects.tell(Seated(seed=info.seed), names.manager(info.app, info.conversation_id), detached=True)
    return await turn.runtime.apply(effects, new_work=False)
