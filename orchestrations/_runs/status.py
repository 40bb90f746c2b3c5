"""A run's status: its document, its open requests, and what it is waiting for."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from runtime_core import Runtime

from .._requests import Request
from . import names, records
from .records import RunStatus


async def statuses(runtime: Runtime, bodies: Sequence[Mapping[str, Any]]) -> list[RunStatus]:
    found = [records.read_run(body) for body in bodies]
    if all(status.state in records.ENDS for status in found):
        return found
    hosted = {type for process in await runtime.store.processes() for type in process.types}
    return await asyncio.gather(*(_diagnosed(runtime, status, hosted) for status in found))


async def open_requests(runtime: Runtime, run_id: str) -> list[Request]:
    requests: list[Request] = []
    after = None
    while True:
        page = await runtime.store.documents(names.REQUEST, {"run": run_id}, after=after)
        requests += [Request.model_validate(document.body) for document in page.items]
        if not (after := page.next):
            return requests


async def _diagnosed(runtime: Runtime, status: RunStatus, hosted: set[str]) -> RunStatus:
    if status.state in records.ENDS:
        return status
    manager = names.manager(status.app, status.conversation_id)
    requests, blocked, dead = await asyncio.gather(
        open_requests(runtime, status.run_id),
        runtime.store.blocked(manager),
        runtime.store.dead_letters(actor=manager),
    )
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
