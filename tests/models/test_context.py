"""Conversations that outgrow the context window."""

import json
from itertools import pairwise

import pytest

from orchestrations import (
    ChatAgent,
    ChatMessage,
    FunctionAgent,
    GroupChatOrchestration,
    ModelGroupChatManager,
    RunFailed,
    SequentialOrchestration,
    tool,
)
from orchestrations._models.text import request_tokens
from orchestrations.testing import ScriptedModel, call
from tests.models import providers as p

page = tool(lambda number: f"page {number} " + "words " * 60, name="page")


def history(count):
    return [
        ChatMessage(content="The task."),
        *(ChatMessage(name="b", content=f"{n} " + "x" * 300) for n in range(count)),
    ]


async def test_a_budget_keeps_instructions_task_and_whole_exchanges_with_a_stable_prefix(answer):
    model = ScriptedModel(*([call("page", number=n), call("page", number=-n)] for n in range(30)), "Read.")
    agent = ChatAgent("a", model=model, instructions="Read.", tools=[page], max_tool_rounds=40, context_tokens=2000)
    await answer(agent, task="The task.")
    assert max(map(request_tokens, model.requests)) <= 2000
    assert {tuple(m.content for m in request.messages[:2]) for request in model.requests} == {("Read.", "The task.")}
    assert model.requests[-1].messages[-1].content.startswith("page -29")
    moved = [old.messages != new.messages[: len(old.messages)] for old, new in pairwise(model.requests)]
    assert 0 < sum(moved) <= len(moved) / 4


@pytest.mark.parametrize("kind", [p.Provider, p.Azure, p.Vllm, p.LlamaCpp, p.Gemini, p.Mistral])
async def test_an_overflow_is_answered_with_a_shorter_request_and_remembered(kind, serve, answer):
    server = await serve(default="Fits.", kind=kind, window=1000)
    agent = ChatAgent("a", model=server.model(), instructions="Be brief.")
    assert await answer(agent, task=history(100)) == "Fits."
    sent = [json.dumps(body) for body in server.requests]
    assert len(set(sent)) == len(sent)
    assert all(text in sent[-1] for text in ("Be brief.", "The task.", "b: 99 "))
    server.requests.clear()
    await answer(agent, task=history(100))
    assert len(json.dumps(server.requests[0])) < 1000 * 4


async def test_a_single_huge_message_loses_its_middle(serve, answer):
    server = await serve("Fits.", window=1000)
    await answer(ChatAgent("a", model=server.model()), task=f"Begin {'中' * 9000} end.")
    [message] = server.requests[-1]["messages"]
    assert (message["content"][:5], message["content"][-4:]) == ("Begin", "end.")


async def test_instructions_that_cannot_fit_fail_without_a_repeat(serve, answer):
    server = await serve(window=100)
    with pytest.raises(RunFailed, match="shorten the instructions"):
        await answer(ChatAgent("a", model=server.model(), instructions="rule " * 500))
    assert len(server.requests) == 1


async def test_the_task_of_a_follow_up_is_kept(start):
    model = ScriptedModel("First.", *(call("page", number=n) for n in range(15)), "Second.")
    await (await start(ChatAgent("a", model=model, tools=[page], context_tokens=600), conversation_id="c")).get()
    await (await start.client.submit("s", "Now the other thing.", conversation_id="c")).get()
    kept = [message.content for message in model.requests[-1].messages]
    assert "Now the other thing." in kept
    assert "First." not in kept


async def test_a_manager_recovers_from_an_overflow_too(serve, host):
    server = await serve(default="b", window=1000)
    members = [FunctionAgent(name, lambda messages: "Done.") for name in "ab"]
    manager = ModelGroupChatManager(server.model(), max_rounds=1)
    client = await host(GroupChatOrchestration(members, name="s", manager=manager))
    await (await client.submit("s", history(100))).get()
    assert 0 < len(server.refusals) < len(server.requests)
    assert "The task." in json.dumps(server.requests[-1])


async def test_a_summary_is_paid_for_once_however_many_turns_use_it(host):
    writer, model = ScriptedModel(default=lambda r: f"Note {len(writer.requests)}."), ScriptedModel(default="Ok.")
    agent = ChatAgent("a", model=model, context_tokens=1500, summarize=writer)
    client = await host(SequentialOrchestration([agent], name="s"))
    first = await client.submit("s", history(30), conversation_id="c")
    await first.get()
    made = len(writer.requests)
    assert (await first.status()).usage.model_calls == made + 1
    for _ in range(2):
        await (await client.submit("s", "And?", conversation_id="c")).get()
    assert len(writer.requests) == made > 1
    assert f"Note {made - 1}." in writer.requests[-1].messages[1].content
    assert all(f"Note {made}." in request.messages[1].content for request in model.requests)
    everything = "\n".join(m.content for request in [*writer.requests, model.requests[0]] for m in request.messages)
    assert [everything.count(f"b: {n} ") for n in range(30)] == [1] * 30
