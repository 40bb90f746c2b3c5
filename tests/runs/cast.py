"""Agents, tools and waits that the tests of runs share."""

import asyncio

from pydantic import BaseModel

from orchestrations import (
    ChatAgent,
    ChatMessage,
    ConcurrentOrchestration,
    Finish,
    FunctionAgent,
    Orchestration,
    SequentialOrchestration,
    Speak,
    ToolContext,
    tool,
)
from orchestrations.testing import ScriptedModel, call
from tests.support.waiting import eventually


def adds(name, spoke=None):
    async def add(messages):
        if spoke is not None:
            spoke.append(name)
        return f"{messages[-1].content}+{name}"

    return FunctionAgent(name, add)


def chain(*members, name="s", **options):
    return SequentialOrchestration(members, name=name, **options)


def panel(*members, name="s", **options):
    return ConcurrentOrchestration(members, name=name, **options)


def echo(request):
    return request.messages[-1].content


def refunds(request):
    """A model that refunds order 17, and then repeats the tool's result."""
    return echo(request) if request.messages[-1].role == "tool" else call("refund", order="17")


class Till:
    """A refund tool, and what it has paid."""

    def __init__(self, requires_approval=True, **options):
        self.orders, self.keys = [], []

        @tool(requires_approval=requires_approval, **options)
        async def refund(order: str, ctx: ToolContext) -> str:
            self.orders.append(order)
            self.keys.append(ctx.idempotency_key)
            return f"paid {order}"

        self.refund = refund

    def clerk(self, *replies, name="clerk", default=refunds):
        return ChatAgent(name, model=ScriptedModel(*replies, default=default), tools=[self.refund])


class Hang:
    """A model's reply that never comes."""

    def __init__(self):
        self.started, self.stopped = asyncio.Event(), asyncio.Event()

    async def __call__(self, request):
        self.started.set()
        try:
            await asyncio.Future()
        finally:
            self.stopped.set()


class Nothing(BaseModel):
    pass


class Judged(Orchestration):
    """Its one member speaks, and its manager then asks `judge` twice."""

    def __init__(self, member, judge, name="s"):
        super().__init__([member], name=name)
        self.judge = judge

    def initial_state(self):
        return Nothing()

    def on_start(self, state, team):
        return Speak(self.members[0].name)

    async def on_reply(self, state, reply, team):
        first = await team.consult(self.judge, [ChatMessage(content=reply.content)])
        return Finish(await team.consult(self.judge, [ChatMessage(content=first.content)]))


async def asked(run, count=1):
    """The run's requests, once it has exactly this many."""

    async def check():
        status = await run.status()
        assert status.ended is None, status
        return status.requests if len(status.requests) == count else None

    return await eventually(check)


async def reaches(run, state):
    async def check():
        status = await run.status()
        return status if status.state == state else None

    return await eventually(check)


async def text(run):
    return (await run.get(timeout=60)).content


async def start(host, team, task="x", **options):
    return await (await host(team)).submit(team.name, task, **options)
