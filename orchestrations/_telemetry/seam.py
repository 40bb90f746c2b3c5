"""What a process that traces sets around a turn, for the run's own actors to use."""

from collections.abc import Callable
from contextvars import ContextVar

# A member reports its failure and does not raise it, so its span would never hear of it.
on_failure: ContextVar[Callable[[BaseException], None]] = ContextVar("retinue_on_failure", default=lambda error: None)
