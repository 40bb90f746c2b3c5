"""What one run may spend."""

from pydantic import BaseModel, Field

from ._errors import BudgetExceeded
from ._messages import Usage

DEFAULT_TURNS = 10_000
DEFAULT_STEPS = 1_000_000
"""In place of `DEFAULT_TURNS`, for a run with a workflow or other steps."""


class Budget(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Counts managers and nested teams too. No call starts once tokens or cost are used up.

    A run out of `tokens`, `cost` or `turns` fails, and can be retried with more. One out of `time` is cancelled.
    """

    tokens: int | None = Field(None, ge=0)
    cost: float | None = Field(None, ge=0)
    turns: int | None = Field(None, ge=0)
    time: float | None = Field(None, gt=0)


def limits_usage(budget: Budget | None) -> bool:
    return budget is not None and (budget.tokens is not None or budget.cost is not None)


def check(budget: Budget | None, spent: Usage) -> None:
    if budget and budget.tokens is not None and spent.total_tokens >= budget.tokens:
        raise BudgetExceeded("token_budget")
    if budget and budget.cost is not None and (spent.cost or 0) >= budget.cost:
        raise BudgetExceeded("cost_budget")
