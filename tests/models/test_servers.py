"""Each provider's rules, through the real `openai` client."""

import asyncio
import json
import math
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from orchestrations import (
    App,
    ChatAgent,
    ChatMessage,
    Client,
    FallbackModel,
    ModelRequest,
    OpenAIModel,
    Prices,
    SequentialOrchestration,
    ToolCall,
    tool,
)
from tests.models import providers as p
from tests.models.providers import Raw, Status, call_chunk, chunk
from tests.support.waiting import next_event

HELLO = ModelRequest(agent="a", messages=[ChatMessage(content="Hello.")])


class Line(BaseModel):
    item: str
    note: str | None = None


class Order(BaseModel):
    first: Line = Field(description="The main line.")
    rest: list[Line] = []
    state: Literal["open", "paid"] = "open"


def add(a: int, b: int) -> int:
    return a + b


def ignore(text):
    pass


@pytest.mark.parametrize("kind", p.ALL)
async def test_parallel_calls_and_a_second_speaker_suit_every_server(kind, serve, start):
    server = await serve([("add", {"a": 1, "b": 2}), ("add", {"a": 30, "b": 4})], "Both done.", "Agreed.", kind=kind)
    model = server.model()
    agents = [ChatAgent(name, model=model, instructions="Be brief.", tools=[add]) for name in ("first", "second")]
    run = await start(*agents)
    assert (await run.get()).content == "Agreed."
    assert [m.content for m in await run.transcript() if m.role == "tool"] == ["3", "34"]
    assert "first: Both done." in json.dumps(server.requests[-1])
    assert len(server.refusals) == (kind in (p.Mistral, p.Gemma))
    assert (await run.status()).usage.total_tokens > 0


@pytest.mark.parametrize("kind", p.ALL)
async def test_a_format_does_not_suppress_a_tool(kind, serve, answer):
    good = '{"first": {"item": "3", "note": null}}'
    server = await serve([("add", {"a": 1, "b": 2})], '{"first": 3}', f"Here:\n```json\n{good}\n```", kind=kind)
    text = await answer(ChatAgent("a", model=server.model(), tools=[add], output_type=Order))
    assert Order.model_validate_json(text) == Order(first=Line(item="3"))
    last = server.requests[-1]
    assert "first: Input should be an object" in json.dumps(last)
    form = last["text"]["format"] if kind is p.Responses else last["response_format"]
    assert form == {"type": "json_object"} if kind is p.DeepSeek else form.get("json_schema", form)["strict"]


@pytest.mark.parametrize("kind", p.ALL)
async def test_any_history_is_normalised(kind, serve):
    said = [("assistant", "Welcome."), ("user", "a"), ("user", "b"), ("system", "Late."), ("assistant", "")]
    messages = [ChatMessage(role=role, content=text) for role, text in [("system", "One."), ("system", "Two."), *said]]
    messages += [
        ChatMessage(role="assistant", tool_calls=[ToolCall(id="from-elsewhere:" * 5, name="add", arguments='{"a')]),
        ChatMessage(role="tool", tool_call_id="from-elsewhere:" * 5, content=""),
        ChatMessage(content="c"),
        ChatMessage(role="assistant", content="d"),
    ]
    server = await serve("Fine.", kind=kind)
    response = await server.model().complete(ModelRequest(agent="a", messages=messages), ignore)
    assert response.message.content == "Fine."
    assert all(text in json.dumps(server.requests[-1]) for text in ("One.", "Two.", "Welcome.", "Late."))


async def test_a_server_without_any_format_gives_structured_output(serve, answer):
    async def respond(body):
        refusal = Status(400, {"error": {"message": "response_format is not supported"}})
        return refusal if "response_format" in body else '{"item": "x"}'

    server = await serve(default=respond)
    model = server.model()
    assert json.loads(await answer(*(ChatAgent(name, model=model, output_type=Line) for name in "ab")))["item"] == "x"
    forms = [body.get("response_format", {}).get("type") for body in server.requests]
    assert forms == ["json_schema", "json_object", None, None]


async def test_a_free_form_field_is_not_sent_as_strict(serve, answer):
    class Counts(BaseModel):
        counts: dict[str, int]

    server = await serve('{"counts": {"x": 1}}')
    assert await answer(ChatAgent("a", model=server.model(), output_type=Counts)) == '{"counts":{"x":1}}'
    assert server.requests[0]["response_format"]["json_schema"]["strict"] is False


@pytest.mark.parametrize(
    "deltas",
    [
        [call_chunk("f", '{"a"', id="1"), call_chunk(None, ": 1}"), call_chunk("g", "{}", id="2")],
        [call_chunk("f", '{"a"', id="1", index=0), call_chunk("f", ": 1}", id="1", index=0), call_chunk("g", index=1)],
        [call_chunk("f", {"a": 1}, id="same", index=0), call_chunk("g", {}, id="same", index=1)],
        [call_chunk("f", '{"a": 1}', index=0), call_chunk("g", "{}", index=0)],
        [call_chunk("f", id="1", index=0), call_chunk("", '{"a": 1}', id="2", index=0), call_chunk("g", index=1)],
    ],
    ids=["no index", "repeated name", "one id and objects", "no id", "an id for each delta"],
)
async def test_odd_deltas_give_distinct_calls(deltas, serve):
    server = await serve(Raw([*deltas, chunk("stop")]))
    calls = (await server.model().complete(HELLO, ignore)).message.tool_calls
    assert [(call.name, json.loads(call.arguments)) for call in calls] == [("f", {"a": 1}), ("g", {})]
    assert calls[0].id != calls[1].id


async def test_half_an_object_does_not_run_and_spoils_no_later_request(serve, answer):
    server = await serve(Raw([call_chunk("add", '{"a": 1, "b', id="x"), chunk("tool_calls")]), "Sorry.", kind=p.Vllm)
    assert await answer(ChatAgent("a", model=server.model(), tools=[add])) == "Sorry."
    assert "not one complete JSON object" in server.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("kind", "kept"), [(p.DeepSeek, "Let me ponder."), (p.Gemini, "signature/0=="), (p.Responses, "sealed0")]
)
async def test_reasoning_goes_back_from_another_worker_and_to_nobody_else(kind, kept, serve, redis_runtime):
    server = await serve([("add", {"a": 1, "b": 2})], "Three.", "Agreed.", kind=kind)

    def app():
        model, guarded = server.model(), tool(add, requires_approval=True)
        agents = [ChatAgent("first", model=model, tools=[guarded]), ChatAgent("second", model=model)]
        return App("test", [SequentialOrchestration(agents, name="s")])

    coordinator, worker = await redis_runtime(), await redis_runtime()
    await app().host_managers(coordinator)
    await app().host_agents(worker)
    run = await Client(coordinator, "test").submit("s", "Go.")
    request = (await next_event(run, "request")).request
    await worker.close()
    await app().host_agents(await redis_runtime())
    await run.answer(request.id, approve=True)
    assert (await run.get()).content == "Agreed."
    assert [kept in json.dumps(body) for body in server.requests] == [False, True, False]
    assert kept not in repr([event.model_dump() async for event in run.events()])


@pytest.mark.parametrize("kind", [p.Mistral, p.Gemini, p.DeepSeek, p.Responses])
async def test_a_fallback_takes_over_another_models_calls(kind, serve, answer):
    first = await serve([("add", {"a": 1, "b": 2})], default=Status(503), kind=p.DeepSeek)
    second = await serve("Three.", kind=kind)
    assert await answer(ChatAgent("a", model=FallbackModel(first.model(), second.model()), tools=[add])) == "Three."
    assert "ponder" not in json.dumps(second.requests)


@pytest.mark.parametrize("kind", [p.Provider, p.Responses])
async def test_images_settings_and_prices(kind, serve, start):
    server, image = await serve("A cat.", kind=kind), "data:image/png;base64,AAAA"
    settings = {"temperature": 0, "tool_choice": "auto", "extra_body": {"top_k": 20}}
    model = server.model(settings=settings, prices=Prices(input=2, output=10, cached_input=1))
    run = await start(ChatAgent("a", model=model), task=ChatMessage(content="What is it?", images=[image]))
    await run.get()
    [body] = server.requests
    assert (body["temperature"], body["top_k"]) == (0, 20)
    part = (body.get("messages") or body["input"])[0]["content"][1]
    assert part["image_url"] == (image if kind is p.Responses else {"url": image})
    assert (await run.status()).usage.cost == pytest.approx((60 * 2 + 40 * 1 + 20 * 10) / 1e6)


@pytest.mark.parametrize(
    ("kind", "whole"),
    [
        (p.Provider, {"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]}),
        (p.Responses, {"object": "response", "output": [{"type": "message", "content": [{"text": "Hi."}]}]}),
    ],
)
async def test_a_reply_need_not_be_streamed(kind, whole, serve, answer):
    server = await serve(Status(200, whole), kind=kind)
    assert await answer(ChatAgent("a", model=server.model(stream=False))) == "Hi."
    assert server.requests[0]["stream"] is False


async def test_an_emoji_split_between_chunks_is_whole_in_the_answer(serve, answer):
    server = await serve(Raw([chunk(content="\ud83d"), chunk(content="\ude00 \ud83d"), chunk("stop")]))
    assert await answer(ChatAgent("a", model=server.model())) == "😀 \ufffd"


async def test_an_emoji_split_between_chunks_of_reasoning_can_be_stored(serve, answer):
    halves = [chunk(reasoning_content=half) for half in ("\ud83d", "\ude00")]
    server = await serve(Raw([*halves, call_chunk("add", "{}", id="x"), chunk("stop")]), "Hi.", kind=p.DeepSeek)
    assert await answer(ChatAgent("a", model=server.model(), tools=[add])) == "Hi."
    assert server.requests[1]["messages"][1]["reasoning_content"] == "😀"


@pytest.mark.parametrize("kind", [p.Provider, p.Responses])
async def test_tuples_and_infinite_defaults_make_a_schema_that_can_be_sent(kind, serve, answer):
    class Offer(BaseModel):
        most: float = math.inf

    def search(near: tuple[float, float], sort: tuple[str, bool] | None = None, most: float = math.inf):
        return f"{near} {most}"

    server = await serve([("search", {"near": [1, 2]})], "No.", '{"most": 3}', kind=kind)
    assert await answer(ChatAgent("a", model=server.model(), tools=[search], output_type=Offer)) == '{"most":3.0}'
    assert "(1.0, 2.0) inf" in json.dumps(server.requests[1])


@pytest.mark.parametrize("streamed", [True, False])
async def test_messages_of_one_response_stay_apart_and_their_phase_goes_back(streamed, serve, answer):
    texts = ["Let me see.", "I will add."]
    deltas = [{"type": "response.output_text.delta", "output_index": i, "delta": text} for i, text in enumerate(texts)]
    output = [{"type": "message", "phase": "commentary", "content": [{"text": text}]} for text in texts]
    output.append({"type": "function_call", "call_id": "x", "name": "add", "arguments": "{}"})
    end = {"type": "response.completed", "response": {"output": output}}
    server = await serve(Raw([*deltas * streamed, end]), "Done.", kind=p.Responses)
    await answer(ChatAgent("a", model=server.model(), tools=[add]))
    said = server.requests[1]["input"][1]
    assert (said["content"], said["phase"]) == ("Let me see.\n\nI will add.", "commentary")


async def test_more_streams_than_a_default_pool_holds_are_open_at_once(serve):
    everyone = asyncio.Barrier(150)

    async def together(body):
        await everyone.wait()
        return "Hi."

    model = (await serve(default=together)).model()
    responses = await asyncio.gather(*(model.complete(HELLO, ignore) for _ in range(everyone.parties)))
    assert {response.message.content for response in responses} == {"Hi."}


def test_one_model_serves_many_loops_and_leaves_no_connection_open(unused_tcp_port):
    from orchestrations._models.connections import pool

    model = OpenAIModel("m", base_url=f"http://127.0.0.1:{unused_tcp_port}/v1")

    async def once():
        async with p.Provider("Hi.", port=unused_tcp_port):
            assert (await model.complete(HELLO, ignore)).message.content == "Hi."
        return await pool()

    assert all(asyncio.run(once()).is_closed for _ in range(2))
