"""The `ToolContext` of a real call, whose steps and waits belong to its agent's turn."""

import json
from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from runtime_core import ConfigurationError

from .._callables import call
from .._tools.context import ToolContext
from .turn import AgentTurn, SignalWait, check_signal_name

T = TypeVar("T")

_enclosing_step: ContextVar[str] = ContextVar("retinue_enclosing_step", default="")


@dataclass
class _Progress:
    turn: AgentTurn
    call: str
    results: dict[str, Any] = field(default_factory=dict)
    """Of the steps of all tries so far, since a turn reads each record only once."""
    steps_of_try: set[str] = field(default_factory=set)
    waits_of_try: Counter[str] = field(default_factory=Counter)


class CallContext(ToolContext):
    _progress: _Progress  # no field, so that `asdict` and `==` see only what users do

    @classmethod
    def of(cls, turn: AgentTurn, step: str) -> "CallContext":
        ctx = cls(run_id=turn.run_id, agent=turn.view.agent, idempotency_key=turn.key(step), metadata=turn.metadata)
        object.__setattr__(ctx, "_progress", _Progress(turn, step))
        return ctx

    def begin_try(self) -> None:
        self._progress.steps_of_try.clear()
        self._progress.waits_of_try.clear()

    async def step(self, name: str, fn: Callable[[], T | Awaitable[T]]) -> T:
        progress = self._progress
        if name in progress.steps_of_try:
            raise ConfigurationError(f"The step {name!r} was used twice in one call: give each step its own name.")
        progress.steps_of_try.add(name)
        outer = _enclosing_step.set(name)
        try:
            if name not in progress.results:
                progress.results[name] = await progress.turn.step(f"{progress.call}.step.{name}", lambda: call(fn))
        except Exception:
            progress.steps_of_try.discard(name)
            raise
        finally:
            _enclosing_step.reset(outer)
        result: T = progress.results[name]
        return result

    async def wait(self, name: str, *, timeout: float | None = None) -> Any:
        check_signal_name(name)
        # Counted for each step: a recorded step does not wait again, and must not shift the names of later waits.
        progress, stem = self._progress, f"{_enclosing_step.get()}/{name}"
        progress.waits_of_try[stem] += 1
        need = f"{progress.call}.wait.{stem}/{progress.waits_of_try[stem]}"
        answer = progress.turn.need(need, SignalWait(signal=name, timeout=timeout))
        if not answer.approve:
            raise TimeoutError(answer.text)
        return json.loads(answer.text or "null")
