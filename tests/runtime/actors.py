"""Actors and messages that the conformance suite shares."""

import asyncio
from dataclasses import dataclass

from pydantic import BaseModel

from runtime_core import AgentId, BaseAgent, Limits, RoutedAgent, message_handler

QUICK = Limits(tries=3, retry_delay=0.005)


class Add(BaseModel):
    amount: int = 1


@dataclass
class Total:
    value: int


class Counter(RoutedAgent):
    """Refuses a negative amount, after adding it."""

    def __init__(self):
        super().__init__("Counts.")
        self.total = 0

    @message_handler
    async def add(self, message: Add, ctx) -> Total:
        self.total += message.amount
        if message.amount < 0:
            raise ValueError("no refunds")
        return Total(self.total)

    async def save_state(self):
        return {"total": self.total}

    async def load_state(self, state):
        self.total = state["total"]


class Acting(BaseAgent):
    def __init__(self, handler):
        super().__init__()
        self.handler = handler

    async def on_message_impl(self, message, ctx):
        return await self.handler(self, message, ctx)


async def counter(runtime, key="a"):
    await Counter.register(runtime, "counter", Counter)
    return AgentId("counter", key)


async def actor(runtime, handler, key="a"):
    """Hosts `handler(self, message, ctx)` as the type of its own name."""
    await Acting.register(runtime, handler.__name__, lambda: Acting(handler))
    return AgentId(handler.__name__, key)


class Inbox(asyncio.Queue):
    """The messages that an actor has had, with their contexts in `contexts`."""

    async def next(self):
        async with asyncio.timeout(60):
            return await self.get()

    async def rest(self):
        """All that has been delivered so far."""
        await self.runtime.send_message("flush", self.id)
        return [self.get_nowait() for _ in range(self.qsize())]


async def inbox(runtime, type="inbox", key="a"):
    box = Inbox()
    box.runtime, box.contexts = runtime, []

    async def receive(self, message, ctx):
        if message != "flush":
            box.contexts.append(ctx)
            box.put_nowait(message)

    receive.__name__ = type
    box.id = await actor(runtime, receive, key)
    return box


async def forever():
    await asyncio.Event().wait()


def giving(value, calls=None):
    """A step's function, which notes in `calls` that it ran."""

    async def step():
        if calls is not None:
            calls.append(value)
        return value

    return step
