"""A tenant that may have only so many runs at work has that many seats.

A run's seat, or its wish for one, is a document in the run's own scope, and so goes when that is deleted. Only one
actor for each tenant turns wishes into seats.
"""

from runtime_core import AgentId, Effects
from runtime_core.internal import nudge

from ..._tenants import Priority
from . import names
from .wire import FillSeats, RunInfo


def tags(app: str, tenant: str, wanted_at: Priority | None = None) -> dict[str, str]:
    """Those of the tenant's seats that are taken or, with a priority, of the wishes for one."""
    return {"seat": f"{wanted_at or 'held'}:{names.tenant_scope(app, tenant)}"}


def put(effects: Effects, info: RunInfo, *, one_of: int | None) -> None:
    """A wish for `one_of` so many seats, or with None the seat. Any version's coordinator may grant the wish."""
    found_by = tags(info.app, info.tenant or "", info.priority if one_of else None) | {"_seats": str(one_of or "")}
    body, scope = info.model_dump(exclude_defaults=True), names.scope_of(info.conversation_id)
    effects.put_document(names.SEAT, info.run_id, body, scope=scope, tags={**found_by, "_seed": info.seed})


def have_filled(effects: Effects, app: str, tenant: str) -> None:
    nudge(effects, FillSeats(tenant=tenant), AgentId(app, names.tenant_scope(app, tenant)))
