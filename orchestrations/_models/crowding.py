"""Taking turns on a server whose requests share one context, as llama.cpp's do by default.

When that context is full, the server fails all of them at once. Retried together, they would fail together again.
"""

import asyncio
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from .._errors import ModelError
from .servers import Server

_CALM_AFTER = 60.0  # seconds without a waiting call, after which calls may overlap again
_LONGEST_PAUSE = 120.0


class Crowded(ModelError):
    """The request fits the server's context, but not beside the others."""


@dataclass(slots=True)
class _Queue:
    until: float
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    failures: int = 0  # in a row, of calls that had waited their turn


# Not the model's own, as several models may be on one server.
_queues: dict[tuple[asyncio.AbstractEventLoop, Server], _Queue] = {}


@asynccontextmanager
async def room_on(server: Server) -> AsyncIterator[None]:
    """Holds one request. After a `Crowded`, this process sends that server one at a time for a while."""
    loop = asyncio.get_running_loop()
    queue = _queues.get((loop, server))
    if queue and (queue.lock.locked() or loop.time() < queue.until):
        async with queue.lock:
            began = loop.time()
            try:
                yield
                queue.failures = 0
            except Crowded as error:
                # Other processes are in the way, and only chance can set them apart.
                queue.failures += 1
                spread = (loop.time() - began) * 2 ** min(queue.failures + 2, 6)
                error.retry_after = random.uniform(0, min(spread, _LONGEST_PAUSE))
                raise
            finally:
                queue.until = loop.time() + _CALM_AFTER
        return
    try:
        yield
    except Crowded:
        for closed in [key for key in list(_queues) if key[0].is_closed()]:
            _queues.pop(closed, None)
        _queues.setdefault((loop, server), _Queue(0)).until = loop.time() + _CALM_AFTER
        raise
