"""Teams that wait with the rarer steps of other frameworks' agents recorded. Later releases must finish their runs.

Each `make_` takes a `Stage`, whose `ran` then lists the work that is really done.
"""

import httpx2
from langchain.agents import AgentState
from langchain.agents.middleware import before_model, wrap_model_call
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from openai import AsyncOpenAI
from pydantic_ai import ApprovalRequired, FunctionToolset, ModelRequest, RunContext, ToolCallPart
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import orchestrations as o
from orchestrations.frameworks import adopt
from tests.frameworks.kits import KEY, langchain, pydantic_ai
from tests.frameworks.stage import Stage, StrictServer, calls
from tests.runs.cast import asked
from tests.support.model_server import Stream, call_delta

from .adopted_app import make_adopted


def make_graph(stage):
    """A finished node, and one that calls a model and a tool and then interrupts twice."""
    model, look = langchain.model(stage.server.url), tool(stage.tools[0])

    def prepare(state):
        stage.ran.append("prepare")

    async def review(state):
        draft, found = await model.ainvoke("Write."), await look.ainvoke({"order": "1"})
        return {"messages": ("ai", f"{draft.text} {found} {interrupt('Good?')} {interrupt('Sure?')}")}

    graph = StateGraph(MessagesState).add_sequence([prepare, review]).add_edge(START, "prepare").compile(name="writer")
    return o.SequentialOrchestration([adopt(graph)], name="graph")


def make_handover(stage):
    """A graph whose model has called a handoff, which is made when the graph ends."""
    model = langchain.model(stage.server.url)

    async def think(state):
        await model.ainvoke(state["messages"])

    def confirm(state):
        interrupt("Ready?")

    graph = StateGraph(MessagesState).add_sequence([think, confirm]).add_edge(START, "think").compile(name="triage")
    expert = o.FunctionAgent("expert", lambda messages: "Expert here.")
    return o.HandoffOrchestration([adopt(graph), expert], name="handover")


def make_interrupts(stage):
    """LangChain: middleware that interrupts or calls a model, and tools that are edited, hold an agent or interrupt."""
    inner = langchain.agent(stage.server.url, name="inner", instructions="Look.", tools=stage.tools)

    @before_model
    def greet(state, runtime):
        if len(state["messages"]) == 1:
            interrupt("Begin?")

    @wrap_model_call
    async def screen(request, handler):
        if len(request.messages) == 1:
            await langchain.model(stage.server.url, "judge").ainvoke(request.messages)
        return await handler(request)

    def add(order: str, runtime: ToolRuntime) -> Command:
        """Add an item."""
        stage.ran.append(f"add {order}")
        said = ToolMessage(f"added {order}", tool_call_id=runtime.tool_call_id)
        return Command(update={"items": [order], "messages": [said]})

    async def confirm(order: str, runtime: ToolRuntime) -> str:
        """Ask a colleague, and then the customer."""
        stage.ran.append("confirm")
        advice = (await inner.ainvoke({"messages": order}))["messages"][-1].text
        return f"{runtime.state.get('items')} {advice} {interrupt('Sure?')} {interrupt('Really?')}"

    class Basket(AgentState):
        items: list[str]

    options = {"tools": [add, confirm], "middleware": [greet, screen], "state_schema": Basket}
    agent = langchain.agent(stage.server.url, name="asker", instructions="Ask.", **options)
    return o.SequentialOrchestration([adopt(agent, requires_approval=["add"])], name="interrupts")


def make_deferrals(stage):
    """Pydantic AI: a capability that calls the model, listed tools, and one that calls another and then defers."""

    class Screen(AbstractCapability):
        async def before_model_request(self, ctx, request_context):
            if ctx.run_step == 1:
                question = [ModelRequest.user_text_prompt("Safe?")]
                async with model_request_stream(request_context.model, question) as reply:
                    async for _ in reply:
                        pass
            return request_context

    async def weigh(ctx: RunContext, order: str) -> str:
        stage.ran.append(f"weigh {order}")
        found = await ctx.tool_manager.handle_call(ToolCallPart("look", {"order": order}, "inner"))
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return found

    def listed(ctx):
        stage.ran.append(f"list {ctx.run_step}")
        return FunctionToolset([weigh, stage.tools[0]])

    agent = pydantic_ai.agent(
        stage.server.url, name="weigher", instructions="Weigh.", toolsets=[listed], capabilities=[Screen()]
    )
    return o.SequentialOrchestration([adopt(agent)], name="deferrals")


class _ToServer(httpx2.AsyncHTTPTransport):
    """A model's key in `provider_data` has a digest of its address, and the server's port is new each time."""

    def __init__(self, server):
        super().__init__()
        self._port = httpx2.URL(server.url).port

    async def handle_async_request(self, request):
        request.url = request.url.copy_with(port=self._port)
        request.headers["Connection"] = "close"
        return await super().handle_async_request(request)


def make_thinker(stage, name):
    """An agent of our own, on a model that must be sent its reasoning back."""
    http = httpx2.AsyncClient(transport=_ToServer(stage.server), trust_env=False)
    client = AsyncOpenAI(base_url="http://127.0.0.1:9/v1", api_key=KEY, http_client=http)
    if name == "openai_model":
        model = o.OpenAIModel("small", client=client)
    else:
        model = o.PydanticAIModel(OpenAIChatModel("small", provider=OpenAIProvider(openai_client=client)))
    refund = o.tool(stage.tools[1], requires_approval=True)
    return o.SequentialOrchestration([o.ChatAgent(f"{name}_clerk", model=model, tools=[refund])], name=name)


THINKERS = "openai_model", "pydantic_ai_model"


async def write_steps(url, connect, patch):
    runtime = await connect()
    async with StrictServer() as server:
        await park_teams(runtime, server)
    await runtime.close()


async def park_teams(runtime, server):
    stage, client = Stage(None, server, None), o.Client(runtime, "adopted")
    teams = [make(stage) for make in (make_graph, make_handover, make_interrupts, make_deferrals)]
    await make_adopted(*teams, *(make_thinker(stage, name) for name in THINKERS)).host(runtime)

    async def park(team, script, *answers):
        stage.script(*script)
        run = await client.submit(team, "Go.", run_id=team)
        for answer in answers:
            await run.answer((await asked(run))[0].id, **answer)
        await asked(run)
        assert server.script == server.complaints == []

    await park("graph", ["A draft."], {"text": "Yes."})
    await park("handover", [calls("transfer_to_expert")])
    script = ["Safe.", calls("add a"), calls("confirm 1"), calls("look 1"), "Go ahead."]
    await park("interrupts", script, {"text": "Do."}, {"approve": True, "arguments": {"order": "b"}}, {"text": "Yes."})
    await park("deferrals", ["Safe.", calls("weigh 1")])
    for name in THINKERS:
        deltas = [{"reasoning_content": "It is owed."}, call_delta("refund", '{"order": "1"}')]
        await park(name, [Stream(deltas, "tool_calls")])
