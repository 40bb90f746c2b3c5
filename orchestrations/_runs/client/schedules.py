"""Reading how far schedules have come."""

from runtime_core import Runtime

from ..stored.schedules import SCHEDULE, ScheduleStatus
from .status import all_bodies


async def list_schedules(runtime: Runtime, app: str | None = None) -> list[ScheduleStatus]:
    """Those in force, of one app or of all."""
    bodies = await all_bodies(runtime, SCHEDULE, **({} if app is None else {"app": app}))
    return sorted(map(ScheduleStatus.model_validate, bodies), key=lambda status: status.id)
