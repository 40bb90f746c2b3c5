"""Rate limits that every process of a fleet shares, through the broker's throttles."""

import asyncio
from contextlib import suppress

from pydantic import BaseModel, Field

from runtime_core import BrokerUnavailable, Runtime

from .protocol import Model, ModelRequest
from .text import request_tokens

_EXPECTED_REPLY = 256
_REFUND_TIMEOUT = 1.0


class RateLimit(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Calls stay within rate × time, plus one second's worth and one call. A 429 pauses every process.

    Models with one `name` share a limit. It defaults to the model's name.
    """

    requests_per_minute: float | None = Field(None, gt=0)
    tokens_per_minute: float | None = Field(None, gt=0)
    name: str | None = None


class Reservation:
    """One attempt's share of a limit."""

    def __init__(self, runtime: Runtime, limit: RateLimit, model: Model, request: ModelRequest) -> None:
        self._store = runtime.store
        self._name = limit.name or getattr(model, "model", type(model).__name__)
        per_minute = {"tokens": limit.tokens_per_minute, "requests": limit.requests_per_minute}
        self._rates = {unit: rate / 60 for unit, rate in per_minute.items() if rate}
        self._amounts = {"tokens": request_tokens(request) + _EXPECTED_REPLY, "requests": 1}

    async def wait(self) -> None:
        """Return when the call may start."""
        while True:
            await self._queue()
            paused = await self._throttle("pause", 0)
            if not paused:
                return
            # A pause voids the places in the queue. Taking a new one keeps the waiters from all starting at its end.
            await asyncio.sleep(paused)

    async def settle(self, tokens: int) -> None:
        """Replace the estimate with what the call really used."""
        if "tokens" in self._rates:
            with suppress(BrokerUnavailable):  # which must not lose a reply that is paid for
                await self._throttle("tokens", tokens - self._amounts["tokens"])

    async def pause(self, seconds: float) -> None:
        await asyncio.gather(*(self._throttle(unit, 0, seconds) for unit in ("pause", *self._rates)))

    async def _queue(self) -> None:
        taken = []
        try:
            for unit, rate in self._rates.items():
                wait = await self._throttle(unit, self._amounts[unit])
                taken.append(unit)
                # A call waits for those before it, not for its own amount: a long prompt starts at once when idle.
                if (wait := wait - self._amounts[unit] / rate) > 0:
                    await asyncio.sleep(wait)
        except asyncio.CancelledError:
            with suppress(BrokerUnavailable, TimeoutError):
                async with asyncio.timeout(_REFUND_TIMEOUT):
                    for unit in taken:
                        await self._throttle(unit, -self._amounts[unit])
            raise

    async def _throttle(self, unit: str, amount: float, pause: float = 0.0) -> float:
        rate = self._rates.get(unit, 1.0)
        name = f"model/{self._name}/{unit}"
        return await self._store.throttle(name, rate=rate, burst=rate, amount=amount, pause=pause)
