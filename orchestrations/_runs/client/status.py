"""A run's status: its document, its open requests, and what it is waiting for."""

import asyncio
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from runtime_core import AgentId, Runtime

from ..._requests import Request
from ..stored import names, records
from ..stored.records import RunStatus


async def statuses(runtime: Runtime, bodies: Sequence[Mapping[str, Any]]) -> list[RunStatus]:
    found = await asyncio.gather(*(records.read_run(runtime, body) for body in bodies))
    if all(status.state in records.ENDS for status in found):
        return found
    hosted = {type for process in await runtime.store.processes() for type in process.types}
    paths = [body.get("paths", ()) for body in bodies]
    return await asyncio.gather(*(_diagnosed(runtime, *run, hosted) for run in zip(found, paths, strict=True)))


async def all_bodies(runtime: Runtime, kind: str, **tags: str) -> list[Any]:
    found: list[Any] = []
    after = None
    while True:
        page = await runtime.store.documents(kind, tags, after=after)
        found += [document.body for document in page.items]
        if not (after := page.next):
            return found


async def _obstacle(runtime: Runtime, status: RunStatus, paths: Sequence[str]) -> str | None:
    """Why a message of the run waits for other code: its manager's, or that of a member at work."""
    manager = names.manager(status.app, status.conversation_id)
    members = [
        AgentId(names.member_type(status.app, name), names.member_key(manager.key, path))
        for name, path in zip_longest(status.active, paths, fillvalue="")
    ]
    own, *others = await asyncio.gather(*map(runtime.store.blocked, [manager, *members]))
    stuck = (f"{name} cannot take its turn. {why}" for name, why in zip(status.active, others, strict=True) if why)
    return own or next(stuck, None)


async def _diagnosed(runtime: Runtime, status: RunStatus, paths: Sequence[str], hosted: set[str]) -> RunStatus:
    if status.state in records.ENDS:
        return status
    manager = names.manager(status.app, status.conversation_id)
    asked, blocked, dead = await asyncio.gather(
        all_bodies(runtime, names.REQUEST, run=status.run_id),
        _obstacle(runtime, status, paths),
        runtime.store.dead_letters(actor=manager),
    )
    requests = [Request.model_validate(body) for body in asked]
    state, waiting_for = status.state, None
    if state != "queued":
        state = "waiting" if requests else "running"
    letters = [letter for letter in dead.items if letter.time >= status.created - 1]
    missing = [name for name in dict.fromkeys(status.active) if names.member_type(status.app, name) not in hosted]
    if blocked:
        state, waiting_for = "blocked", blocked
    elif letters:
        state = "blocked"
        waiting_for = f"A message for its manager is the dead letter {letters[-1].id}: {letters[-1].error}"
    elif missing:
        waiting_for = f"No worker hosts {', '.join(missing)}: start `retinue worker` with the app {status.app}."
    elif status.app not in hosted and not requests:
        waiting_for = f"No coordinator hosts the app {status.app}: start `retinue coordinator`."
    return status.model_copy(update={"state": state, "requests": requests, "waiting_for": waiting_for})
