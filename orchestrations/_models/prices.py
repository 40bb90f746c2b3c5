"""What a model's tokens cost."""

from pydantic import BaseModel, Field

from .._messages import Usage


class Prices(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Per million tokens, in any one currency. Without `cached_input`, cached tokens cost as much as others."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(None, ge=0)


def priced(usage: Usage, prices: Prices | None) -> Usage:
    if prices is None:
        return usage
    cached = prices.input if prices.cached_input is None else prices.cached_input
    read = (usage.input_tokens - usage.cached_tokens) * prices.input + usage.cached_tokens * cached
    return usage.model_copy(update={"cost": (read + usage.output_tokens * prices.output) / 1e6})
