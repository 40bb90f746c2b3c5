"""Loaded by real processes. `hold` blocks its thread until the working folder has a file named `released`."""

import asyncio
import logging
import os
import resource
import time
from dataclasses import dataclass
from pathlib import Path

from orchestrations import App, ChatAgent, FunctionAgent, SequentialOrchestration, tool
from orchestrations.testing import ScriptedModel, call
from runtime_core import MessageContext, RoutedAgent, message_handler


def hold() -> str:
    """Wait."""
    with open("held", "a") as record:
        print(os.getpid(), file=record)
    while not Path("released").exists():
        time.sleep(0.05)
    return str(os.getpid())


@tool(requires_approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return f"Paid back {order}."


async def hold_in_a_pool(messages):
    return await asyncio.to_thread(hold)


def echo(messages):
    logging.getLogger("shop").warning("Heard %s", messages[-1].content)
    return str(os.getpid())


def open_files(messages):
    return str(resource.getrlimit(resource.RLIMIT_NOFILE)[0])


def caller(name, function, tool_call):
    def reply(request):
        last = request.messages[-1]
        return last.content if last.role == "tool" else tool_call

    return ChatAgent(name, model=ScriptedModel(default=reply), tools=[function])


@dataclass
class Divide:
    by: int


class Divider(RoutedAgent):
    def __init__(self):
        super().__init__("Divides.")

    @message_handler
    async def divide(self, message: Divide, ctx: MessageContext) -> int:
        return 12 // message.by


teams = {
    "hold": caller("holder", hold, call("hold")),
    "refund": caller("clerk", refund, call("refund", order="order-17")),
    "pool": FunctionAgent("pooled", hold_in_a_pool),
    "echo": FunctionAgent("Smith, Jane", echo),
    "files": FunctionAgent("file counter", open_files),
}
app = App(
    "shop", [SequentialOrchestration([agent], name=name) for name, agent in teams.items()], actors={"divider": Divider}
)
