"""Whose work a run is, what share of the fleet it gets, and what an app allows a tenant."""

import time
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from pydantic import BaseModel, Field

from runtime_core import ConfigurationError

from ._messages import Usage

Priority: TypeAlias = Literal["high", "normal", "low"]

MOST_RUNS = 1000
_WEIGHTS: dict[Priority, float] = {"high": 8.0, "normal": 1.0, "low": 1 / 8}


class Lane(NamedTuple):
    """The work of one tenant at one priority. Lanes that all have work are served in proportion to their weights."""

    tenant: str | None = None
    priority: Priority = "normal"

    @property
    def name(self) -> str:
        """Empty for the lane of work that has neither a tenant nor a priority."""
        return "" if self == Lane() else f"{self.priority}:{self.tenant or ''}"

    @property
    def weight(self) -> float:
        return _WEIGHTS[self.priority]


class TenantLimits(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """What one tenant may use of an app.

    At most `runs` of its runs have agents at work, and the others wait for their turn. Once it has spent `tokens` or
    `cost` in a `period` of so many seconds, its runs fail with the stop reason `tenant_budget`, and can be retried
    in the next.
    """

    runs: int | None = Field(None, ge=1, le=MOST_RUNS)
    tokens: int | None = Field(None, ge=0)
    cost: float | None = Field(None, ge=0)
    period: float = Field(86_400.0, ge=1, le=366 * 86_400)


class Allowance(BaseModel, frozen=True):
    """What a tenant may spend in a period. Periods count from the epoch, and each has a scope of its own."""

    scope: str
    """The start of those scopes' names."""
    tokens: int | None
    cost: float | None
    period: float

    def current(self) -> tuple[str, float]:
        """The scope of this period, and the seconds that are left of it."""
        number, passed = divmod(time.time(), self.period)
        return f"{self.scope}{self.period:g}x{number:.0f}", self.period - passed

    def is_used_up(self, spent: Usage) -> bool:
        no_tokens = self.tokens is not None and spent.total_tokens >= self.tokens
        return no_tokens or (self.cost is not None and (spent.cost or 0) >= self.cost)


LimitsByTenant: TypeAlias = TenantLimits | Callable[[str], TenantLimits | None] | None


def limits_of(limits: LimitsByTenant, tenant: str | None) -> TenantLimits | None:
    """A run without a tenant has none."""
    found = None if tenant is None else limits(tenant) if callable(limits) else limits
    if not isinstance(found, TenantLimits | None):
        raise ConfigurationError(f"tenant_limits must give a TenantLimits(...) or None, not {found!r}.")
    return found
