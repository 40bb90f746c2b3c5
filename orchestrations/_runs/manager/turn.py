"""What stays the same through one turn of a manager, however many decisions are tried in it."""

from dataclasses import dataclass, field

from runtime_core import MessageContext, Runtime

from ..stored.transcript import Transcripts
from .app_code import AppCode
from .replay_mode import Replaying
from .work_log import WorkLogs


@dataclass
class Consultations:
    """The manager's own model calls in one turn. They were made even if the decision then fails."""

    count: int = 0
    forgotten: set[str] = field(default_factory=set)
    """The steps that a retry must run again."""


@dataclass(frozen=True)
class ManagerTurn:
    app: AppCode
    runtime: Runtime
    ctx: MessageContext
    transcripts: Transcripts
    work_logs: WorkLogs
    consultations: Consultations = field(default_factory=Consultations)

    @property
    def is_test(self) -> bool:
        return isinstance(self.runtime, Replaying)
