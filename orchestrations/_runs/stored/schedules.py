"""What is stored of an app's schedules: their definitions, how far each has come, and the clock's message."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, Field, JsonValue

from runtime_core import AgentId, Effects

from ..._budget import Budget
from ..._messages import ChatMessage
from ..._tenants import Priority

TIMETABLE, SCHEDULE = "retinue.timetable", "retinue.schedule"

Overlap: TypeAlias = Literal["allow", "skip"]


class Definition(BaseModel, frozen=True):
    """A `Schedule` as data, so that a coordinator of any version can act on it. A timetable is a list of these."""

    name: str
    orchestration: str
    task: list[ChatMessage]
    cron: str
    timezone: str = "UTC"
    overlap: Overlap = "allow"
    tenant: str | None = None
    priority: Priority = "normal"
    budget: Budget | None = None
    metadata: dict[str, JsonValue] = Field(default_factory=dict)


class ScheduleStatus(BaseModel, frozen=True):
    """Times are seconds since the epoch."""

    app: str
    name: str
    orchestration: str
    cron: str
    timezone: str
    next: float
    """The first tick that has been neither started nor skipped."""
    latest: float | None = None
    """The latest tick that started a run, whose id is `run_id`."""
    run_id: str | None = None
    skipped: str | None = None
    """The latest ticks that started no run, and why."""
    error: str | None = None
    """Why the run of the tick `next` was refused."""

    @property
    def id(self) -> str:
        return f"{self.app}/{self.name}"


class Wake(BaseModel):
    """Has the clock look at the schedules. `alarm` names the timer that sent it, and is empty if none did."""

    __message_name__ = "retinue.Wake"

    alarm: str = ""


def clock(app: str) -> AgentId:
    """It has the managers' type, so that its last message is still taken once the app has no schedules."""
    return AgentId(app, f"${app}:schedules")


def timetable_prefix(app: str) -> str:
    """With a digest added, a timetable's id. Its coordinators register that as a type, which shows that they live."""
    return f"{app}.%schedules-"


def put_status(effects: Effects, status: ScheduleStatus) -> None:
    tags = {"app": status.app, "_next": repr(status.next)}
    effects.put_document(SCHEDULE, status.id, status.model_dump(exclude_defaults=True), tags=tags)


def require_unchanged(effects: Effects, status: ScheduleStatus) -> None:
    effects.require(SCHEDULE, status.id, {"_next": repr(status.next)})
