"""What a model's tokens cost."""

from pydantic import BaseModel, Field

from .._messages import Usage


class Prices(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Per million tokens, in any one currency.

    `cached_input` is for tokens read from the provider's cache, and `cache_write` the whole price of those written
    to it. Without them, such tokens cost as much as other input.
    """

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)


def priced(usage: Usage, prices: Prices | None) -> Usage:
    if prices is None:
        return usage
    cached = prices.input if prices.cached_input is None else prices.cached_input
    write = prices.input if prices.cache_write is None else prices.cache_write
    plain = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
    read = plain * prices.input + usage.cached_tokens * cached + usage.cache_write_tokens * write
    return usage.model_copy(update={"cost": (read + usage.output_tokens * prices.output) / 1e6})
