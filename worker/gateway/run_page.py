"""The routes of the dashboard's page of one run. They are internal, and may change in any release."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from orchestrations.internal import beginning, forks_of, stored_events

from .context import TheRun

router = APIRouter(prefix="/dashboard/runs/{run_id}", include_in_schema=False)

_EVENTS_AT_ONCE = 1000


@router.get("/events")
async def read_events(
    run: TheRun, after: Annotated[int, Query(ge=0, lt=10**15)] = 0, time: float | None = None
) -> dict[str, Any]:
    """It answers at once. A browser has six connections to a host for all its tabs, so streams would use them up.

    `time` is that of the event at `after`. If it is `lost`, Redis may have given its cursor, and others, to new events.
    """
    events = await stored_events(run, after=max(after - 1, 0), limit=_EVENTS_AT_ONCE)
    if after and not (events and events[0].time == time):
        return {"items": [], "more": False, "lost": True}
    return {"items": events[1:] if after else events, "more": len(events) == _EVENTS_AT_ONCE, "lost": False}


@router.get("/beginning")
async def read_beginning(run: TheRun) -> dict[str, Any]:
    messages, turn = await beginning(run)
    return {"messages": messages, "turn": turn}


@router.get("/forks")
async def list_forks(run: TheRun) -> dict[str, Any]:
    return {"items": await forks_of(run)}
