"""Counts the commands and bytes of each script that this process's runtimes run on a server of the test's own."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from typing import NamedTuple

from redis.asyncio import Redis

from broker_redis import _script
from broker_redis._batches import Batches

MIB = 2**20
MOST_COMMANDS = 3000  # the allowance of a batch, and one step more


class Script(NamedTuple):
    commands: Counter
    sent: int
    received: int


class Meter:
    def __init__(self):
        self.scripts = []

    def reset(self):
        self.scripts.clear()

    def most_commands(self):
        return max(script.commands.total() for script in self.scripts)

    def most_bytes(self):
        return max(script.sent + script.received for script in self.scripts)

    def received(self):
        return sum(script.received for script in self.scripts)

    def commands(self, *names):
        """How often these have run, in all scripts together."""
        return sum(script.commands[name] for script in self.scripts for name in names)


@asynccontextmanager
async def metered(url, monkeypatch):
    meter, one_at_a_time, evaluate = Meter(), asyncio.Lock(), Batches._evaluate

    async def counted():
        stats = await redis.info("commandstats")
        return Counter({name.removeprefix("cmdstat_"): each["calls"] for name, each in stats.items()})

    async def measured(batches, script, payload):
        async with one_at_a_time:
            before = await counted()
            reply = await evaluate(batches, script, payload)
            meter.scripts.append(Script(await counted() - before, len(payload), len(reply)))
            return reply

    async with Redis.from_url(url, socket_timeout=None) as redis:
        monkeypatch.setattr(Batches, "_evaluate", measured)
        yield meter


def change_script(monkeypatch, *replacements):
    """For runtimes that start from now on. Each replacement is a text of the Lua, and what takes its place."""
    source = _script._body()
    for old, new in replacements:
        assert old in source, f"The script no longer has {old!r}."
        source = source.replace(old, new)
    monkeypatch.setattr(_script, "_body", lambda: source)
