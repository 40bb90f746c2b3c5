"""What an agent needs of a tool, wherever its code runs."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from runtime_core import ConfigurationError, RetinueError

from .._models.protocol import ToolSpec, at_least
from .._requests import Deadline
from .context import ToolContext
from .names import check_name

Approval: TypeAlias = bool | Callable[[dict[str, Any]], bool | Awaitable[bool]]


class ToolFailed(RetinueError):
    """Its text is what the model is told."""


class UnusableResult(ToolFailed):
    """The tool did its work, but what it returned cannot be sent. It must not be tried again."""


class BaseTool(ABC):
    def __init__(
        self,
        spec: ToolSpec,
        *,
        requires_approval: Approval,
        deadline: Deadline | None,
        timeout: float | None,
        retries: int,
        repeatable: bool,
    ) -> None:
        check_name(spec.name)
        at_least(0.001, timeout=timeout)
        at_least(0, retries=retries)
        if retries and not repeatable:
            raise ConfigurationError(
                f"The tool {spec.name!r} is not repeatable, so it cannot have retries: "
                "leave them out, or pass repeatable=True if a second call does no harm."
            )
        if not isinstance(deadline, Deadline | None):
            raise ConfigurationError(f"The deadline of the tool {spec.name!r} is a Deadline(seconds=...).")
        self.name = spec.name
        self.spec = spec
        self.requires_approval = requires_approval
        self.deadline = deadline
        self.timeout = timeout
        self.retries = retries
        self.repeatable = repeatable

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    def _validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """What `_run` takes. Raises `ValueError`, worded for the model."""
        return arguments

    @abstractmethod
    async def _run(self, arguments: dict[str, Any], context: ToolContext) -> str:
        """One try."""
