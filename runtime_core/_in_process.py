"""The runtime that needs nothing but this process."""

from collections.abc import Sequence

from ._intervention import InterventionHandler
from ._limits import Limits
from ._memory import MemoryBroker, MemoryNamespace
from ._runtime import Runtime


class InProcessRuntime(Runtime):
    """The same engine as on Redis, with everything stored in memory."""

    distributed = False

    def __init__(
        self,
        *,
        intervention_handlers: Sequence[InterventionHandler] | None = None,
        concurrency: int = 1000,
        limits: Limits | None = None,
    ) -> None:
        limits = limits or Limits()
        super().__init__(
            MemoryBroker(MemoryNamespace(), backlog=limits.backlog),
            concurrency=concurrency,
            instances=None,
            limits=limits,
            intervention_handlers=intervention_handlers,
            name=None,
        )
