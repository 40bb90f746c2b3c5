"""Loaded by real processes: tools that kill, block and hang, and slow bystanders. Files steer them."""

import asyncio
import ctypes
import os
import re
import sys
import time
from pathlib import Path

from orchestrations import App, ChatAgent, FunctionAgent, SequentialOrchestration
from orchestrations.testing import ScriptedModel, call


def enter(what):
    with open(f"entered-{what}", "a") as record:
        print(os.getpid(), file=record)


async def released():
    while not Path("released").exists():
        await asyncio.sleep(0.1)


def crash() -> str:
    """End the process."""
    os._exit(1)


async def crash_as_well(messages):
    os._exit(1)


async def linger() -> str:
    """Take long."""
    enter("linger")
    await released()
    return "Done."


async def block() -> str:
    """Block the event loop."""
    enter("block")
    while not Path("unblocked").exists(): time.sleep(0.05)  # blocks  # fmt: skip  # noqa: E701, ASYNC
    return "Done."


def seize() -> str:
    """Hold the GIL until something is written to the pipe `gil`."""
    pipe = os.open("gil", os.O_RDWR)
    enter("seize")
    if not Path("unblocked").exists():
        ctypes.PyDLL(None).read(pipe, ctypes.create_string_buffer(1), 1)  # seizes
    return "Done."


def grind() -> str:
    """Hold the GIL, and compute for ever."""
    enter("grind")
    return str(re.match(r"(a+)+$", "a" * 99 + "b"))  # grinds


def doze() -> str:
    """Take long in a thread."""
    enter("doze")
    time.sleep(3600)
    return "Done."


async def leave() -> str:
    """Exit in a child task."""

    async def child():
        sys.exit(2)

    return await asyncio.create_task(child())


async def think(request):
    enter("think")
    await released()
    return "Done."


def user_of(function):
    def reply(request):
        last = request.messages[-1]
        return last.content if last.role == "tool" else call(function.__name__)

    return ChatAgent(f"{function.__name__}_agent", model=ScriptedModel(default=reply), tools=[function])


agents = [
    *map(user_of, (crash, linger, block, seize, grind, doze, leave)),
    FunctionAgent("crash_as_well_agent", crash_as_well),
    ChatAgent("think_agent", model=ScriptedModel(default=think)),
]
app = App("rough", [SequentialOrchestration([agent], name=agent.name.removesuffix("_agent")) for agent in agents])
