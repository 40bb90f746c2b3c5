"""What a tool or a function can know about its call, and can do durably."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import JsonValue

from runtime_core import ConfigurationError

from .._callables import call
from .._context import RunContext
from .memory import Memory

T = TypeVar("T")


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolContext(RunContext):
    """Given to a parameter of this type. `idempotency_key` is the same in every try of one call.

    One that a test makes by hand records nothing: its steps just run, and its events go nowhere.
    """

    idempotency_key: str
    metadata: Mapping[str, JsonValue]
    approved_by: str | None = None
    """The `by` of the answer that let this call run."""

    def emit(self, text: str = "", /, **data: JsonValue) -> None:
        """Add a `progress` event to the run, now. A synchronous tool may call it too."""

    def memory(self, key: str | None = None) -> Memory:
        """That of the conversation or, with a `key` such as a user's id, one that the tenant's conversations share."""
        raise ConfigurationError("Only a call in a run has a memory.")

    async def step(self, name: str, fn: Callable[[], T | Awaitable[T]]) -> T:
        """Run `fn` and record its result, which is plain data. Later tries of this call get the record instead."""
        result: T = await call(fn)
        return result

    async def wait(self, name: str, *, timeout: float | None = None) -> Any:
        """The value of the run's next signal with this name. Raises `TimeoutError` if none comes in `timeout` seconds.

        The call holds no slot meanwhile, and then runs again from its first line: put what it did before in a `step`.
        """
        raise ConfigurationError("Only a call in a run can wait for a signal.")
