"""Actors for these tests. As a program, it hosts them: URL NAMESPACE LEASE [runs]."""

import asyncio
import os
import signal
import sys
from dataclasses import dataclass

from broker_redis import RedisRuntime
from runtime_core import AgentId, MessageContext, RoutedAgent, message_handler

COUNTER = AgentId("counter", "a")


@dataclass
class Add:
    amount: int = 1
    seconds: float = 0.0
    padding: str = ""


@dataclass
class Total:
    value: int
    padding: str = ""


@dataclass
class Hold:
    pass


@dataclass
class Die:
    pass


@dataclass
class Pad:
    size: int


class Gate:
    """Holds turns until it opens, and notes the key of each that began and each that was interrupted."""

    def __init__(self):
        self.began, self.interrupted = [], []
        self.opened = asyncio.Event()


class Counter(RoutedAgent):
    def __init__(self, gate):
        super().__init__("Counts.")
        self.gate = gate
        self.total = 0

    @message_handler
    async def add(self, message: Add, ctx: MessageContext) -> Total:
        self.total += message.amount
        await asyncio.sleep(message.seconds)
        return Total(self.total)

    @message_handler
    async def hold(self, message: Hold, ctx: MessageContext) -> Total:
        self.gate.began.append(self.id.key)
        print("holding", self.id.key, flush=True)
        try:
            await self.gate.opened.wait()
        except asyncio.CancelledError:
            self.gate.interrupted.append(self.id.key)
            raise
        self.total += 1
        return Total(self.total)

    @message_handler
    async def pad(self, message: Pad, ctx: MessageContext) -> Total:
        return Total(self.total, "x" * message.size)

    @message_handler
    async def die(self, message: Die, ctx: MessageContext) -> None:
        await asyncio.sleep(0.1)  # so that it has neighbours
        os.kill(os.getpid(), signal.SIGKILL)

    async def save_state(self):
        return {"total": self.total}

    async def load_state(self, state):
        self.total = state["total"]


async def host_counters(runtime, *, type="counter", opened=False):
    gate = Gate()
    if opened:
        gate.opened.set()
    await Counter.register(runtime, type, lambda: Counter(gate))
    return gate


async def add(runtime, actor=COUNTER, **fields):
    return (await runtime.send_message(Add(**fields), actor)).value


def echo_app():
    from orchestrations import App, FunctionAgent, SequentialOrchestration

    async def echo(messages):
        await asyncio.sleep(0.02)
        return messages[-1].content + "!"

    return App("echo", [SequentialOrchestration([FunctionAgent("a", echo), FunctionAgent("b", echo)], name="twice")])


async def main(url, namespace, lease, runs=False):
    async with RedisRuntime(url, namespace=namespace, lease=float(lease), concurrency=20) as runtime:
        if runs:
            await echo_app().host_agents(runtime)
        await host_counters(runtime)
        print("ready", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
