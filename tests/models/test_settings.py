"""A model's settings in an agent's tool loop."""

import json
from types import MappingProxyType

import pytest
from pydantic import BaseModel

from orchestrations import ChatAgent, ChatMessage, HandoffOrchestration, ModelError, ModelRequest, OpenAIModel
from runtime_core import ConfigurationError, InProcessRuntime
from tests.models import providers as p
from tests.models.providers import Status

HELLO = ModelRequest(agent="a", messages=[ChatMessage(content="Hello.")])
CHAT_PAY, PAY = {"type": "function", "function": {"name": "pay"}}, {"type": "function", "name": "pay"}
SCHEMA = {"type": "object", "properties": {"paid": {"type": "boolean"}}, "required": ["paid"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "mine", "strict": False, "schema": SCHEMA}}


class Receipt(BaseModel):
    total: int


def pay():
    return "Paid."


def look():
    return "Seen."


def is_forced(body):
    choice = body.get("tool_choice", "auto")
    if isinstance(choice, dict) and choice["type"] == "allowed_tools":
        return choice.get("allowed_tools", choice)["mode"] == "required"
    return choice not in ("auto", "none")


def obedient(*answers):
    """A model that calls the first tool whenever it is made to, and otherwise gives the next answer."""
    answers = list(answers)

    async def respond(body):
        if not is_forced(body):
            return answers.pop(0)
        return [(body["tools"][0].get("function", body["tools"][0])["name"], {})]

    return respond


@pytest.mark.parametrize("rounds", [1, 20])
@pytest.mark.parametrize(
    ("kind", "choice"),
    [
        (p.Provider, "required"),
        (p.Provider, CHAT_PAY),
        (p.Provider, {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [CHAT_PAY]}}),
        (p.Mistral, "any"),
        (p.Responses, "required"),
        (p.Responses, PAY),
        (p.Responses, {"type": "allowed_tools", "mode": "required", "tools": [PAY]}),
    ],
)
async def test_a_forced_tool_runs_once_in_each_turn(kind, choice, rounds, serve, start):
    server = await serve(default=obedient("Done.", "Done again."), kind=kind)
    agent = ChatAgent("a", model=server.model(settings={"tool_choice": choice}), tools=[pay], max_tool_rounds=rounds)
    run = await start(agent, conversation_id="c")
    assert (await run.get()).content == "Done."
    assert server.requests[0]["tool_choice"] == choice
    run = await start.client.submit("s", "Once more.", conversation_id="c")
    assert (await run.get()).content == "Done again."
    assert [is_forced(body) for body in server.requests[len(server.refusals) :]] == [True, False] * 2


async def test_the_repair_of_an_answer_is_not_forced_into_a_transfer(serve):
    server = await serve(default=obedient("Paid.", '{"total": 3}'))
    model = server.model(settings={"tool_choice": "required"})
    agents = [ChatAgent("a", model=model, tools=[pay], output_type=Receipt), ChatAgent("b", model=model)]
    async with InProcessRuntime() as runtime:
        run = await HandoffOrchestration(agents, {"a": {"b": "Anything else."}}).invoke("Go.", runtime)
        assert (await run.get()).content == '{"total":3}'
    assert [(is_forced(body), "tools" in body) for body in server.requests] == [(True, True), *[(False, True)] * 2]


async def test_an_agent_without_the_named_tool_can_share_the_model(serve, answer, caplog):
    server = await serve(default=obedient("One.", "Two.", "Three."))
    model = server.model(settings={"tool_choice": CHAT_PAY, "parallel_tool_calls": False})
    agents = [ChatAgent(name, model=model, tools=tools) for name, tools in [("a", [pay]), ("seer", [look]), ("c", [])]]
    assert await answer(*agents) == "Three."
    assert [body.get("tool_choice") for body in server.requests] == [CHAT_PAY, None, None, None]
    assert ["parallel_tool_calls" in body for body in server.requests] == [True, True, True, False]
    assert caplog.text.count("tool_choice names") == caplog.text.count("'pay', which is not a tool of 'seer'") == 1


async def test_allowed_tools_never_widen_to_others(serve, answer):
    server = await serve(default="Hi.", kind=p.Responses)
    model = server.model(settings={"tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [PAY]}})
    await answer(ChatAgent("a", model=model, tools=[look]))
    assert server.requests[0]["tool_choice"] == "none"


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"functions": [{"name": "f"}]}, "give the agent tools="),
        ({"function_call": "auto"}, "give the agent tools="),
        ({"tools": [CHAT_PAY]}, "give the agent tools="),
        ({"tools": ({"type": "web_search"}, {"type": "custom", "name": "f"})}, "'custom' tool"),
        ({"tools": [{"type": "shell"}]}, "'shell' tool"),
        ({"tools": [{"type": "apply_patch"}]}, "'apply_patch' tool"),
        ({"tools": [{"type": "tool_search", "execution": "client"}]}, "'tool_search' tool"),
        ({"tools": [{"type": "mcp", "server_label": "shop"}]}, "MCPServer"),
        ({"tools": [{"type": "image_generation"}]}, "reply is text"),
        ({"tools": "web_search"}, "not a list"),
        ({"tools": [pay]}, "no JSON form"),
        ({"previous_response_id": "resp_1"}, "conversation_id"),
        ({"extra_body": {"conversation": "conv_1"}}, "conversation_id"),
        ({"background": True}, "timeout="),
        ({"background_options": {"completion_window": "2h"}}, "timeout="),
        ({"modalities": ["text", "audio"]}, "reply is text"),
        ({"audio": {"voice": "alloy"}}, "reply is text"),
        ({"prompt_cache_options": {"prewarm": True}}, "no reply"),
        ({"response_format": Receipt}, "output_type="),
        ({"temperature": float("nan")}, "no JSON form"),
        ({"stream": False}, "sets stream itself"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_its_cure(settings, cure):
    with pytest.raises(ConfigurationError, match=cure):
        OpenAIModel("m", settings=settings)


@pytest.mark.parametrize(
    ("kind", "name", "value"), [(p.Provider, "n", 3), (p.Responses, "context_management", [{"type": "compaction"}])]
)
async def test_a_setting_whose_result_would_be_thrown_away_is_not_paid_for(kind, name, value, serve, answer):
    server = await serve("Hi.", kind=kind)
    with pytest.warns(UserWarning, match=f"'{name}' is not sent") as warned:
        model = OpenAIModel("m", base_url=server.url, api=server.api, settings={name: value})
    assert warned[0].filename == __file__
    assert await answer(ChatAgent("a", model=model)) == "Hi."
    assert name not in server.requests[0]


@pytest.mark.parametrize("kind", [p.Provider, p.Responses])
async def test_harmless_settings_go_into_every_request_as_they_are(kind, serve, answer):
    settings = {"n": 1, "modalities": ["text"], "background": False, "conversation": None, "tool_choice": "auto"}
    settings |= {"stop": ["END"], "metadata": MappingProxyType({"a": "b"}), "prompt_cache_options": {"ttl": "30m"}}
    server = await serve([("pay", {})], "Done.", kind=kind)
    await answer(ChatAgent("a", model=server.model(settings=settings), tools=[pay]))
    assert [{name: body[name] for name in settings} for body in server.requests] == [settings] * 2


async def test_the_servers_own_tools_stand_beside_the_agents(serve, answer):
    hosted = [{"type": "web_search"}, {"type": "mcp", "require_approval": "never"}]
    hosted.append({"type": "shell", "environment": {"type": "container_auto"}})
    include = ("reasoning.encrypted_content", "web_search_call.action.sources")
    server = await serve("Hi.", kind=p.Responses)
    await answer(ChatAgent("a", model=server.model(settings={"tools": tuple(hosted), "include": include}), tools=[pay]))
    [body] = server.requests
    assert (body["tools"][0]["name"], body["tools"][1:], body["include"]) == ("pay", hosted, list(include))


@pytest.mark.parametrize("empty", [None, []])
async def test_an_empty_setting_takes_nothing_from_the_loop(empty, serve, answer):
    server = await serve(default="Hi.", kind=p.Responses)
    model = server.model(settings={"tools": empty, "include": empty, "store": None, "max_tool_calls": 1})
    await answer(ChatAgent("a", model=model, tools=[pay]), ChatAgent("b", model=model))
    first, second = server.requests
    assert (len(first["tools"]), first["include"], first["store"]) == (1, ["reasoning.encrypted_content"], False)
    assert not {"tools", "max_tool_calls"} & second.keys()


async def test_a_prediction_goes_only_with_requests_that_have_no_tools(serve, answer):
    server = await serve(default="Hi.")
    model = server.model(settings={"prediction": {"type": "content", "content": "Hi."}})
    await answer(ChatAgent("a", model=model, tools=[pay]), ChatAgent("b", model=model))
    assert ["prediction" in body for body in server.requests] == [False, True]


async def test_stream_options_keep_the_usage_and_go_only_where_they_are_taken(serve):
    settings = {"stream_options": {"include_usage": False, "include_obfuscation": False}}
    whole = Status(200, {"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]})
    plain, mistral = await serve("Hi.", whole), await serve("Hi.", kind=p.Mistral)
    for server, stream in [(plain, True), (plain, False), (mistral, True)]:
        assert (await server.model(settings=settings, stream=stream).complete(HELLO, print)).message.content == "Hi."
    sent = [body.get("stream_options") for body in plain.requests]
    assert sent == [{"include_usage": True, "include_obfuscation": False}, None]


@pytest.mark.parametrize("kind", [p.Vllm, p.DeepSeek, p.Responses])
async def test_an_output_type_replaces_the_format_of_the_settings(kind, serve, answer):
    mine = {"text": {"format": {"type": "json_schema", **FORMAT["json_schema"]}, "verbosity": "low"}}
    server = await serve([("pay", {})], "Paid.", '{"total": 3}', kind=kind)
    model = server.model(settings=mine if kind is p.Responses else {"response_format": FORMAT})
    assert await answer(ChatAgent("a", model=model, tools=[pay], output_type=Receipt)) == '{"total":3}'
    assert '"mine"' not in json.dumps(server.requests)
    assert kind is not p.Responses or server.requests[0]["text"]["verbosity"] == "low"


@pytest.mark.parametrize(
    ("form", "misfits"), [(FORMAT, []), (FORMAT, ['{"paid": 1}']), ({"type": "json_object"}, ["All paid."])]
)
async def test_a_format_in_the_settings_bars_no_tool_and_still_holds(form, misfits, serve, start):
    server = await serve([("pay", {})], *misfits, '{"paid": true}', kind=p.Vllm)
    run = await start(ChatAgent("a", model=server.model(settings={"response_format": form}), tools=[pay]))
    assert (await run.get()).content == '{"paid": true}'
    assert [message.content for message in await run.transcript() if message.role == "tool"] == ["Paid."]
    assert [body.get("response_format") for body in server.requests] == [None, None] + [form] * len(misfits)
    assert "".join([event.text async for event in run.events() if event.type == "delta"]) == '{"paid": true}'
    assert (await run.status()).usage.input_tokens == 100 * len(server.requests)


async def test_openais_own_servers_get_the_format_beside_tools(serve, answer):
    server = await serve('{"paid": true}', kind=p.Azure)
    await answer(ChatAgent("a", model=server.model(settings={"response_format": FORMAT}), tools=[pay]))
    assert server.requests[0]["response_format"] == FORMAT


async def test_a_response_that_is_only_queued_is_no_answer(serve):
    server = await serve(Status(200, {"object": "response", "status": "queued", "output": []}), kind=p.Responses)
    with pytest.raises(ModelError, match="ended early"):
        await server.model(stream=False).complete(HELLO, print)
