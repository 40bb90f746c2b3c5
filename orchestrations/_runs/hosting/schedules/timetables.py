"""Each coordinator offers its app's schedules as a timetable. Of those on offer, one is in force."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from runtime_core import BaseAgent, CantHandleException, MessageContext, Runtime

from ...client.versions import serving, version_hosted_by
from ...stored import names
from ...stored.schedules import TIMETABLE, Definition, Wake, clock, timetable_prefix


class Timetables(NamedTuple):
    in_force: list[Definition] | None
    """None while it cannot be known, as when the version that gets new runs has no coordinator."""
    any_offered: bool


class _Sign(BaseAgent):
    """Never sent anything. Its type is in the process's heartbeat, and so disappears with the process."""

    async def on_message_impl(self, message: Any, ctx: MessageContext) -> None:
        raise CantHandleException(f"{self.id.type} only shows which schedules a coordinator has.")


async def offer(runtime: Runtime, app: str, definitions: Sequence[Definition]) -> None:
    """Call it before the managers' type is registered, or the process would pass for a coordinator with none."""
    if definitions:
        body = [each.model_dump(mode="json", exclude_defaults=True) for each in definitions]
        id = timetable_prefix(app) + names.digest(json.dumps(body, sort_keys=True))
        effects = runtime.effects()
        effects.put_document(TIMETABLE, id, body)
        await runtime.declare(f"{TIMETABLE}/{app}", effects)
        await runtime.register_factory(id, _Sign)


async def start_clock(runtime: Runtime, app: str, definitions: Sequence[Definition]) -> None:
    """Now, and again if the broker loses its data."""
    if definitions:
        effects = runtime.effects()
        effects.tell(Wake(), clock(app))
        await runtime.declare(str(clock(app)), effects)


async def read_timetables(runtime: Runtime, app: str) -> Timetables:
    """The coordinators of the version that gets most new runs decide. If they differ, the newest timetable wins."""
    processes, versions = await asyncio.gather(runtime.store.processes(), serving(runtime, app))
    version = max(versions, key=lambda candidate: candidate[1])[0].version if versions else None
    deciding = [each for each in processes if app in each.types and version_hosted_by(each, app) == version]
    offered = {type for each in processes for type in each.types if type.startswith(timetable_prefix(app))}
    ids = sorted(offered.intersection(type for each in deciding for type in each.types))
    documents = [each for each in await asyncio.gather(*(runtime.store.document(TIMETABLE, id) for id in ids)) if each]
    if not deciding or len(documents) < len(ids):  # after a loss of data, some may not be back yet
        return Timetables(None, bool(offered))
    body = max(documents, key=lambda document: document.time).body if documents else []
    return Timetables([Definition.model_validate(each) for each in body], bool(offered))
