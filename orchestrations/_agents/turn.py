"""What an agent knows and can do during one turn."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, TypeVar

from pydantic import BaseModel, JsonValue

from runtime_core import ConfigurationError, MessageContext, Runtime

from .. import _budget
from .._budget import Budget
from .._messages import Usage
from .._models.protocol import ToolSpec
from .._requests import Answer, Question
from .view import View

T = TypeVar("T")


class Delegation(BaseModel, frozen=True):
    """Work for a member that is used as a tool. Its answer has the result as `text`, and `approve` if it worked."""

    member: str
    task: str


class Paused(BaseException):
    """The turn cannot go on without its `needs`. Not an `Exception`, so that no tool or middleware swallows it."""


@dataclass(kw_only=True)
class AgentTurn:
    """A paused turn is run again from the top with its steps and answers, so agents are straight-line code."""

    runtime: Runtime
    ctx: MessageContext
    run_id: str
    scope: str
    place: str
    """Names this turn for good: through crashes, pauses and retries, and differently in a fork."""
    view: View
    metadata: Mapping[str, JsonValue]
    emit: Callable[..., None]
    """`emit(type, text="", *, attempt=None, **data)` adds an event now."""
    instructions: str = ""
    signals: Sequence[ToolSpec] = ()
    """Tools of the pattern's own. A call to one ends the turn, with no further model call."""
    output_type: type[BaseModel] | None = None
    check_output: Callable[[Any], object] | None = None
    """Raises `ValueError`, worded for the model, if a well-formed output is still wrong."""
    answers: Mapping[str, Answer] | None = None
    """None where a turn cannot pause."""
    budget: Budget | None = None
    spent: Usage = field(default_factory=Usage)
    paid: Sequence[str] = ()
    prefix: str = ""
    needs: dict[str, Question | Delegation] = field(default_factory=dict)
    charges: dict[str, Usage] = field(default_factory=dict)
    forgotten: set[str] = field(default_factory=set)

    @property
    def commits(self) -> bool:
        """Whether the agent's answer is sure to be committed: an advisor's is not, and a cost budget may refuse it."""
        return self.answers is not None and not (self.budget and self.budget.cost is not None)

    async def step(self, name: str, fn: Callable[[], Awaitable[T]], *, returns: Any = None) -> T:
        return await self.ctx.step(self.prefix + name, fn, returns=returns)

    def recorded(self, name: str) -> bool:
        return self.prefix + name in self.ctx.steps

    def forget(self, name: str) -> None:
        """Leave a step out of a retry of the run, which would otherwise fail on the same result again."""
        self.forgotten.add(self.prefix + name)

    def key(self, name: str) -> str:
        return blake2b(f"{self.place}\0{name}".encode(), digest_size=16).hexdigest()

    def need(self, name: str, need: Question | Delegation) -> Answer:
        """The answer, once there is one. Until then it raises `Paused`."""
        if self.answers is None:
            raise ConfigurationError(
                f"{self.view.agent!r} advises a manager, so it cannot wait for a person or another agent."
            )
        if name not in self.answers:
            self.needs[name] = need
            raise Paused
        return self.answers[name]

    def check_budget(self) -> None:
        _budget.check(self.budget, self.spent)

    def charge(self, step: str, usage: Usage) -> None:
        """Count a step's usage, whether it ran now or was replayed. It reaches the run's total once."""
        if self.prefix + step in self.paid:
            return
        self.charges[self.prefix + step] = usage
        self.spent += usage
        if self.budget and self.budget.cost is not None and usage.cost is None and usage.model_calls:
            raise ConfigurationError(
                f"The run has a cost budget, but the model of {self.view.agent!r} has no prices: pass it prices=."
            )
