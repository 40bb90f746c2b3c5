"""Models and servers that need a request in another form: another API, plainer schemas, or one at a time."""

import asyncio
import json
from enum import Enum
from typing import Annotated, Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from orchestrations import (
    ChatAgent,
    ChatMessage,
    ConcurrentOrchestration,
    ModelError,
    ModelRequest,
    RunFailed,
    ToolSpec,
    tool,
)
from orchestrations._models import crowding
from runtime_core import InProcessRuntime
from tests.models import providers as p
from tests.models.providers import Raw, Status, call_chunk, chunk

HELLO = [ChatMessage(content="Hello.")]
FULL = {"error": {"code": 500, "message": "Context size has been exceeded.", "type": "server_error"}}


def add(a: int, b: int) -> int:
    return a + b


async def test_a_model_that_takes_tools_only_on_responses_needs_no_setting_and_keeps_reasoning(serve, answer):
    server = await serve([("add", {"a": 1, "b": 2})], "Three.", "Agreed.", "Yes.", kind=p.Gpt56WithResponses)
    model = server.model()
    agents = [ChatAgent(name, model=model, tools=tools) for name, tools in [("a", [add]), ("b", []), ("c", [add])]]
    assert await answer(*agents) == "Yes."
    assert ["input" in body for body in server.requests] == [False, True, True, False, True]
    assert "sealed0" in json.dumps(server.requests[2])
    assert "effort" not in json.dumps(server.requests)


async def test_settings_follow_a_request_to_responses_under_its_names(serve, answer):
    named = {"type": "function", "function": {"name": "add"}}
    settings = {"reasoning_effort": "high", "max_completion_tokens": 900, "verbosity": "low", "user": "u", "n": 1}
    settings["tool_choice"] = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [named]}}
    server = await serve("Hi.", kind=p.Gpt56WithResponses)
    await answer(ChatAgent("a", model=server.model(settings=settings), tools=[add]))
    ours = {"model", "stream", "input", "store", "include", "tools"}
    assert {name: value for name, value in server.requests[1].items() if name not in ours} == {
        "reasoning": {"effort": "high"},
        "max_output_tokens": 900,
        "text": {"verbosity": "low"},
        "user": "u",
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "add"}]},
    }


async def test_without_responses_it_goes_on_without_reasoning_and_says_so(serve, answer, caplog):
    server = await serve([("add", {"a": 1, "b": 2})], "Three.", "Agreed.", kind=p.Gpt56)
    model = server.model()
    assert await answer(ChatAgent("a", model=model, tools=[add]), ChatAgent("b", model=model)) == "Agreed."
    assert [body.get("reasoning_effort") for body in server.requests] == [None, "none", "none", None]
    assert caplog.text.count("does not reason when it has tools") == 1


async def test_an_effort_that_was_asked_for_is_not_lowered(serve, answer):
    server = await serve(default="Hi.", kind=p.Gpt56)
    with pytest.raises(RunFailed, match=r"answered 404.*Responses API, as it takes tools only there"):
        await answer(ChatAgent("a", model=server.model(settings={"reasoning_effort": "high"}), tools=[add]))
    assert len(server.requests) == 1


@pytest.mark.parametrize("status", [429, 500, 503])
async def test_a_passing_failure_of_responses_does_not_switch_reasoning_off(status, serve, answer):
    server = await serve(Status(status), "Hi.", kind=p.Gpt56WithResponses)
    assert await answer(ChatAgent("a", model=server.model(), tools=[add])) == "Hi."
    assert "effort" not in json.dumps(server.requests)


async def test_mistrals_thinking_goes_back_whole_and_is_not_the_answer(serve, start):
    def thought(text, **more):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}], **more}

    pieces = [chunk(content=[thought("Let me ")]), chunk(content=[thought("add.", signature="s"), {"text": "Well"}])]
    reply = Raw([*pieces, chunk(content="."), call_chunk("add", '{"a": 1, "b": 2}', id="m12345678"), chunk("stop")])
    server = await serve(reply, "Three.", kind=p.Mistral)
    run = await start(ChatAgent("a", model=server.model(), tools=[add]))
    await run.get()
    said = server.requests[-1]["messages"][1]
    assert said["content"] == [thought("Let me add.", signature="s"), {"type": "text", "text": "Well."}]
    assert "".join([event.text async for event in run.events() if event.type == "delta"]) == "Well.Three."


async def test_reasoning_that_was_stored_in_pieces_goes_back_whole(serve):
    server = await serve(default="Hi.", kind=p.OpenRouter)
    model = server.model()
    said = (await model.complete(ModelRequest(agent="a", messages=HELLO), print)).message
    [(origin, kept)] = said.provider_data.items()
    assert kept["reasoning_details"] == list(server.whole)
    first, *rest = server.whole
    pieces = [first | {"text": "Let me", "signature": None}, first | {"text": " 😀 ponder."}, *rest]
    stored = said.model_copy(update={"provider_data": {origin: {"reasoning_details": pieces}}})
    for _ in range(2):
        await model.complete(ModelRequest(agent="a", messages=[*HELLO, stored, *HELLO]), print)
        assert server.requests[-1]["messages"][1]["reasoning_details"] == list(server.whole)


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


class Card(BaseModel):
    kind: Literal["card"]
    const: int


class Cash(BaseModel):
    kind: Literal["cash"]


class Box(BaseModel):
    size: Size


class Tree(BaseModel):
    size: Size
    branches: list["Tree"] = []


def as_ollama_reads(schema):
    read = {key: schema[key] for key in ("type", "items", "enum", "required") if key in schema}
    if "properties" in schema:
        read["properties"] = {name: as_ollama_reads(part) for name, part in schema["properties"].items()}
    return read | ({"anyOf": [as_ollama_reads(part) for part in schema["anyOf"]]} if "anyOf" in schema else {})


@pytest.fixture
def sent_schema(serve):
    async def sent_schema(parameters):
        server, before = await serve("Hi.", kind=p.Ollama), json.dumps(parameters)
        spec = ToolSpec(name="f", description="", parameters=parameters)
        await server.model().complete(ModelRequest(agent="a", messages=HELLO, tools=[spec]), print)
        assert json.dumps(spec.parameters) == before
        return server.requests[0]["tools"][0]["function"]["parameters"]

    return sent_schema


async def test_enums_models_and_unions_survive_what_ollama_drops(sent_schema):
    def ship(size: Size, boxes: list[Box], paid: Annotated[Card | Cash, Field(discriminator="kind")]): ...

    schema = await sent_schema(tool(ship).spec.parameters)
    assert "$" not in json.dumps(schema)
    fits = Draft202012Validator(as_ollama_reads(schema)).is_valid
    good = {"size": "small", "boxes": [{"size": "large"}], "paid": {"kind": "card", "const": 1}}
    assert fits(good)
    for change in ({"size": "huge"}, {"boxes": [{}]}, {"paid": {"kind": "cheque"}}, {"paid": {"kind": "card"}}):
        assert not fits(good | change)


async def test_a_recursive_type_keeps_its_meaning(sent_schema):
    def plant(tree: Tree): ...

    schema = await sent_schema(tool(plant).spec.parameters)
    assert as_ollama_reads(schema)["properties"]["tree"]["properties"]["size"]["enum"] == ["small", "large"]
    for size, valid in [("small", True), ("huge", False)]:
        tree = {"size": "small", "branches": [{"size": "small", "branches": [{"size": size}]}]}
        assert Draft202012Validator(schema).is_valid({"tree": tree}) is valid


async def test_references_of_other_generators_are_written_out_and_both_descriptions_stay(sent_schema):
    place = {"type": "string", "description": "A city.", "default": {"const": 1}}
    to = {"allOf": [{"$ref": "#/properties/from"}], "description": "Where to."}
    schema = await sent_schema({"type": "object", "properties": {"from": place, "to": to}})
    assert schema["properties"] == {"from": place, "to": place | {"description": "Where to.\nA city."}}


@pytest.mark.parametrize("reference", ["#/$defs/0", "#/$defs/missing", "other.json#/a", "#/properties/a"])
async def test_a_schema_that_cannot_be_written_out_is_sent_as_it_is(reference, sent_schema):
    doubling = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": {"type": "null"}}
    schema = {"type": "object", "properties": {"a": {"$ref": reference}}, "$defs": doubling}
    assert await sent_schema(schema) == schema


async def test_an_unanchored_pattern_is_told_in_words_and_still_checked(serve, answer):
    class Found(BaseModel):
        order: str = Field(pattern=r"\d")

    def find(order: Annotated[str, Field(pattern=r"\d")], shop: Annotated[str, Field(pattern="^[a-z]+$")] = "a"):
        return "Found."

    calls = [[("find", {"order": order})] for order in ("x", "x1")]
    server = await serve(*calls, "Hm.", '{"order": "x1"}', kind=p.LlamaCpp)
    assert await answer(ChatAgent("a", model=server.model(), tools=[find], output_type=Found)) == '{"order":"x1"}'
    assert len(server.refusals) == 1
    sent = server.requests[1]["tools"][0]["function"]["parameters"]["properties"]
    assert (sent["order"]["description"], sent["shop"]["pattern"]) == (
        r"Must match the regular expression \d",
        "^[a-z]+$",
    )
    results = [message["content"] for message in server.requests[-1]["messages"] if message["role"] == "tool"]
    assert [result == "Found." for result in results] == [False, True]
    assert server.requests[-1]["response_format"]["type"] == "json_schema"


@pytest.mark.parametrize("full", [Status(500, FULL), Raw([chunk(content="Hm"), FULL])], ids=["before", "in a stream"])
async def test_a_team_that_overfills_a_shared_context_takes_turns(full, serve):
    everyone, inside, overlaps = asyncio.Barrier(8), [], []

    async def together(body):
        await everyone.wait()
        return full

    async def alone(body):
        inside.append(body)
        await asyncio.sleep(0.02)  # room for another request to come, which none may use
        overlaps.append(len(inside))
        inside.pop()
        return "Hi."

    server = await serve(*[together] * 8, default=alone)
    agents = [ChatAgent(f"a{number}", model=server.model(retries=1)) for number in range(8)]
    async with InProcessRuntime() as runtime:
        assert len(await (await ConcurrentOrchestration(agents).invoke("Go.", runtime)).get()) == 8
    assert overlaps == [1] * 8


async def test_a_context_that_others_fill_is_explained_and_calls_overlap_again_later(serve, monkeypatch):
    both = asyncio.Barrier(2)

    async def together(body):
        await both.wait()
        return "Hi."

    model = (await serve(Status(500, FULL), Status(500, FULL), "Hi.", default=together)).model()
    request = ModelRequest(agent="a", messages=HELLO)
    for _ in range(2):
        with pytest.raises(ModelError, match="-np N") as raised:
            await model.complete(request, print)
    assert raised.value.retry_after > 0
    monkeypatch.setattr(crowding, "_CALM_AFTER", 0)
    await model.complete(request, print)
    replies = await asyncio.gather(*(model.complete(request, print) for _ in range(2)))
    assert [reply.message.content for reply in replies] == ["Hi."] * 2
