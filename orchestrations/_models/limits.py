"""Rate limits that every process of a fleet shares, through a quota at the broker."""

import asyncio
from contextlib import suppress

from pydantic import BaseModel, Field

from runtime_core import BrokerUnavailable, Runtime
from runtime_core.internal import Quota, quotas

from .._tenants import Lane
from .protocol import Model, ModelRequest
from .text import request_tokens

_EXPECTED_REPLY = 256
_UNITS = "requests", "tokens"


class RateLimit(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Calls stay within rate × time, plus one second's worth and one call. A 429 pauses every process.

    Models with one `name` share a limit. It defaults to the model's name. Tenants and priorities take turns at it.
    """

    requests_per_minute: float | None = Field(None, gt=0)
    tokens_per_minute: float | None = Field(None, gt=0)
    name: str | None = None


class Reservation:
    """One attempt's share of a limit. Each unit has a throttle, and one more holds the pause after a 429."""

    def __init__(self, runtime: Runtime, limit: RateLimit, model: Model, request: ModelRequest, lane: Lane) -> None:
        self._store, self._quotas, self._lane = runtime.store, quotas(runtime), lane
        self._name = f"model/{limit.name or getattr(model, 'model', type(model).__name__)}"
        self._quota = Quota(self._name, tuple(map(self._throttle_of, _UNITS)), self._throttle_of("pause"))
        per_minute = {"tokens": limit.tokens_per_minute, "requests": limit.requests_per_minute}
        self._rates = {unit: rate / 60 for unit, rate in per_minute.items() if rate}
        self._estimate = request_tokens(request) + _EXPECTED_REPLY

    async def wait(self) -> None:
        """Return when the call may start."""
        if self._rates:
            await self._quotas.wait(self._quota, self._lane.name, self._lane.weight, self._seconds(self._estimate))
        else:  # there is nothing to share out
            while paused := await self._throttle("pause", 0):
                await asyncio.sleep(paused)

    async def settle(self, tokens: int) -> None:
        """Replace the estimate with what the call really used, in the limit and in its lane's share."""
        if "tokens" in self._rates:
            extra = max(self._seconds(tokens).values()) - max(self._seconds(self._estimate).values())
            with suppress(BrokerUnavailable):  # which must not lose a reply that is paid for
                await asyncio.gather(
                    self._throttle("tokens", tokens - self._estimate),
                    self._quotas.correct(self._quota, self._lane.name, self._lane.weight, extra),
                )

    async def pause(self, seconds: float) -> None:
        """It also empties the other throttles, so that the calls that wait do not all start at its end."""
        await asyncio.gather(*(self._throttle(unit, 0, seconds) for unit in ("pause", *self._rates)))

    def _seconds(self, tokens: int) -> dict[str, float]:
        """How long each throttle needs to make up for a call of that size."""
        amounts = {"tokens": tokens, "requests": 1}
        return {self._throttle_of(unit): amounts[unit] / rate for unit, rate in self._rates.items()}

    def _throttle_of(self, unit: str) -> str:
        return f"{self._name}/{unit}"

    async def _throttle(self, unit: str, amount: float, pause: float = 0.0) -> float:
        rate = self._rates.get(unit, 1.0)
        return await self._store.throttle(self._throttle_of(unit), rate=rate, burst=rate, amount=amount, pause=pause)
