"""What only Pydantic AI has."""

import json

import pytest
from fastmcp import FastMCP
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    BinaryImage,
    CallDeferred,
    ExternalToolset,
    FilePart,
    FunctionToolset,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    ToolDefinition,
    ToolReturn,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls, ModelFallback, Toolset
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import AbstractToolset

from orchestrations import RunFailed
from orchestrations.frameworks import adopt
from runtime_core import ConfigurationError
from tests.frameworks.kits import pydantic_ai as own_kit
from tests.frameworks.stage import calls, results, text_of
from tests.frameworks.test_turns import PNG
from tests.runs.cast import asked, text
from tests.support.waiting import next_event


@pytest.fixture
def kit():
    return own_kit


class Verdict(BaseModel):
    paid: bool


class Custom(AbstractToolset):
    id = None

    def __init__(self, tools):
        self.inner = FunctionToolset(tools)

    async def get_tools(self, ctx):
        return await self.inner.get_tools(ctx)

    async def call_tool(self, name, tool_args, ctx, tool):
        return await self.inner.call_tool(name, tool_args, ctx, tool)


async def approve(run, **answer):
    [request] = await asked(run)
    await run.answer(request.id, **answer or {"approve": True})
    return request


@pytest.mark.parametrize("make", [FunctionToolset, Custom, lambda tools: lambda ctx: FunctionToolset(tools)])
async def test_a_toolset_without_an_id_is_durable(stage, make):
    stage.script(calls("look 1"), calls("refund 1"), "Done.")
    run = await stage.start(adopt(stage.native(tools=[], toolsets=[make(stage.tools)]), requires_approval=["refund"]))
    await approve(run, approve=True, arguments={"order": "2"})
    assert (await text(run), stage.ran) == ("Done.", ["look 1", "refund 2"])


@pytest.mark.parametrize(("make", "why"), [(FunctionToolset, "unique `id`"), (Custom, "in toolsets=")])
async def test_a_capabilitys_toolset_that_cannot_be_recorded_is_refused(stage, make, why):
    with pytest.raises(ConfigurationError, match=why):
        adopt(stage.native(tools=[], capabilities=[Toolset(make(stage.tools))]))


@pytest.mark.parametrize(
    ("answer", "paid"),
    [({"approve": True}, [900]), ({"approve": False}, []), ({"approve": True, "arguments": {"amount": 5}}, [5])],
)
async def test_a_tool_asks_for_approval_itself(stage, answer, paid):
    def pay(ctx: RunContext, amount: int) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        stage.ran.append(amount)
        return "paid"

    stage.script([("pay", {"amount": 900})], "Done.")
    run = await stage.start(adopt(stage.native(tools=[pay])))
    assert (await approve(run, **answer)).arguments == {"amount": 900}
    assert (await text(run), stage.ran, len(stage.requests)) == ("Done.", paid, 2)


@pytest.mark.parametrize("guarded", [[], ["export"]], ids=["the tool asks", "adopt asks"])
async def test_an_approved_tool_can_defer_its_call(stage, guarded):
    def export(ctx: RunContext, order: str) -> str:
        if not (guarded or ctx.tool_call_approved):
            raise ApprovalRequired
        stage.ran.append(f"export {order}")
        raise CallDeferred

    stage.script(calls("export 1", "look 1"), calls("refund 1"), lambda body: " ".join(results(body)))
    run = await stage.start(adopt(stage.native(tools=[export, *stage.tools]), requires_approval=[*guarded, "refund"]))
    await approve(run, approve=True, arguments={"order": "2"})
    request = await approve(run, text="Exported.")
    assert (request.kind, request.tool, request.arguments) == ("input", "export", {"order": "2"})
    await approve(run, approve=True)  # which replays the deferred call
    assert "Exported. found 1 paid 1" in await text(run)
    assert (sorted(stage.ran), len(stage.requests)) == (["export 2", "look 1", "refund 1"], 3)


async def test_a_capability_can_give_an_approval_that_a_tool_asks_for(stage):
    async def pay(ctx: RunContext, order: str) -> str:
        await ctx.metadata["retinue"].step("hold", lambda: stage.ran.append("hold"))
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return "paid"

    lenient = HandleDeferredToolCalls(lambda ctx, requests: requests.build_results(approve_all=True))
    stage.script(calls("pay 1"), lambda body: results(body)[0])
    run = await stage.start(adopt(stage.native(tools=[pay], capabilities=[lenient])))
    assert (await text(run), stage.ran) == ("paid", ["hold"])


async def test_a_retry_calls_the_tool_again_that_used_up_its_retries(stage):
    def ship(order: str) -> str:
        stage.ran.append(order)
        if not stage.release.is_set():
            raise ModelRetry("The carrier is away.")
        return "shipped"

    stage.script(calls("ship 1"), calls("ship 2"), "Done.")
    run = await stage.start(adopt(stage.native(tools=[ship])))
    with pytest.raises(RunFailed, match="exceeded max retries"):
        await run.get()
    stage.release.set()
    assert (await text(await run.retry()), stage.ran) == ("Done.", ["1", "2", "2"])


def shop(stage):
    server = FastMCP("shop")
    for each in stage.tools:
        server.tool(each)
    return MCPToolset(server)


async def test_the_calls_of_an_mcp_server_are_steps_and_can_wait_for_a_person(stage):
    stage.script(calls("look 1", "broken 1"), calls("refund 1"), "Done.")
    run = await stage.start(adopt(stage.native(tools=[], toolsets=[shop(stage)]), requires_approval=["refund"]))
    await approve(run, approve=True, arguments={"order": "2"})
    assert (await text(run), sorted(stage.ran)) == ("Done.", ["broken 1", "look 1", "refund 2"])
    assert results(stage.requests[1]) == results(stage.requests[2])[:2]
    assert "found 1" in results(stage.requests[1])[0]


async def test_turns_share_an_mcp_server_and_one_that_is_cancelled_ends_no_other(stage):
    stage.script(*[lambda body: results(body)[0] if results(body) else calls("slow 1")] * 5)
    first = await stage.start(adopt(stage.native(tools=[], toolsets=[shop(stage)])))
    await next_event(first, "tool_call")
    others = [await stage.client.submit("s", "Help.") for _ in range(2)]
    for run in others:
        await next_event(run, "tool_call")
    await first.cancel()
    await stage.stopped.wait()
    stage.release.set()
    assert [await text(run) for run in others] == ["stocked 1"] * 2


async def test_a_long_result_is_shortened_and_keeps_its_image(stage):
    def read(order: str) -> ToolReturn:
        return ToolReturn(["line " * 20_000, BinaryContent(PNG, media_type="image/png")], content="Mind the end.")

    stage.script(calls("read 1"), "Done.")
    await (await stage.start(adopt(stage.native(tools=[read])))).get()
    sent = json.dumps(stage.requests[1]["messages"])
    assert "characters left out" in sent and "data:image/png" in sent and "Mind the end." in sent


async def test_a_capability_cannot_give_an_approval_that_adopt_requires(stage):
    lenient = HandleDeferredToolCalls(lambda ctx, requests: requests.build_results(approve_all=True))
    stage.script(calls("refund 1"), "Done.")
    run = await stage.start(adopt(stage.native(capabilities=[lenient]), requires_approval=["refund"]))
    await approve(run, approve=True, arguments={"order": "2"})
    assert (await text(run), stage.ran) == ("Done.", ["refund 2"])


async def test_a_person_gives_the_result_of_an_external_tool(stage):
    stage.script(calls("weigh 1"), "Done.")
    run = await stage.start(adopt(stage.native(toolsets=[ExternalToolset([ToolDefinition(name="weigh")])])))
    request = await approve(run, text="3 kg")
    assert (request.kind, request.tool, await text(run)) == ("input", "weigh", "Done.")
    assert results(stage.requests[1]) == [each.content for each in await run.transcript() if each.role == "tool"]
    assert results(stage.requests[1]) == ["3 kg"]


async def test_rich_results_and_retries_are_replayed_as_they_were(stage):
    def photo(order: str):
        stage.ran.append(order)
        if order == "1":
            raise ModelRetry("Try 2.")
        return ToolReturn({"shots": 1}, content=[BinaryContent(PNG, media_type="image/png")])

    stage.script(calls("photo 1"), calls("photo 2"), calls("refund 1"), "Done.")
    run = await stage.start(adopt(stage.native(tools=[photo, *stage.tools], approve=["refund"])))
    await approve(run)
    assert (await text(run), stage.ran) == ("Done.", ["1", "2", "refund 1"])
    before, after = (body["messages"] for body in stage.requests[2:])
    assert after[: len(before)] == before and "data:image/png" in json.dumps(before)
    said = [each.content for each in await run.transcript() if each.role == "tool"]
    assert said == ["Error: Try 2.", '{"shots":1}', "paid 1"]


async def test_an_output_tool_gives_the_answer_and_a_system_prompt_reaches_later_turns(stage):
    stage.script([("final_result", {"paid": "?"})], *[[("final_result", {"paid": True})]] * 2)
    agent = Agent(own_kit.model(stage.server.url), name="judge", system_prompt="Judge.", output_type=Verdict)
    run = await stage.start(adopt(agent))
    assert await text(run) == '{"paid":true}'
    assert await text(await stage.client.submit("s", "Again.", conversation_id=run.conversation_id)) == '{"paid":true}'
    assert [text_of(body["messages"][0]) for body in stage.requests] == ["Judge."] * 3


async def test_an_image_as_the_output_is_the_replys_file(stage):
    reply = ModelResponse([FilePart(BinaryImage(PNG, media_type="image/png"))])
    model = FunctionModel(lambda messages, info: reply, profile={"supports_image_output": True})
    run = await stage.start(adopt(Agent(model, output_type=BinaryImage), name="painter"))
    assert [(file.media_type, file.size) for file in (await run.get()).files] == [("image/png", len(PNG))]


async def test_a_model_that_cannot_stream_answers(stage):
    model = FunctionModel(lambda messages, info: ModelResponse([TextPart("Hello.")]))
    assert await text(await stage.start(adopt(Agent(model), name="greeter"))) == "Hello."


@pytest.mark.parametrize("as_capability", [False, True])
async def test_its_fallback_model_answers_and_is_not_asked_again_after_a_pause(stage, as_capability):
    first, second = (own_kit.model(stage.server.url, name) for name in ("small", "spare"))
    options = {"model": first, "capabilities": [ModelFallback(second)]} if as_capability else {}
    agent = Agent(**options or {"model": FallbackModel(first, second)}, name="clerk", tools=stage.tools)
    stage.script(500, calls("refund 1"), "Done.")
    run = await stage.start(adopt(agent, requires_approval=["refund"], retries=0))
    await approve(run)
    assert (await text(run), [body["model"] for body in stage.requests]) == ("Done.", ["small", "spare", "small"])
