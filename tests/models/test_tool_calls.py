"""Running tools: errors, limits, people and crashes."""

import asyncio
import sys
import threading
from dataclasses import replace

import pytest
from pydantic import BaseModel, RootModel

from orchestrations import (
    App,
    ChatAgent,
    ChatMessage,
    Client,
    InvalidAnswer,
    Middleware,
    ModelResponse,
    RunFailed,
    SequentialOrchestration,
    ToolContext,
    tool,
)
from orchestrations._models.output import parse_output
from orchestrations.testing import ScriptedModel, call
from tests.support.waiting import eventually, next_event


def results(request):
    return " | ".join(message.content for message in request.messages if message.role == "tool")


def calling(*calls, **options):
    """An agent that makes the calls, and answers with their results."""
    return ChatAgent("a", model=ScriptedModel(list(calls), results), **options)


async def test_a_tool_is_retried_with_one_key_and_then_the_model_is_told(answer):
    seen = []

    @tool(retries=2)
    def flaky(ctx: ToolContext):
        seen.append((ctx.run_id, ctx.idempotency_key, ctx.metadata["user"]))
        raise OSError("No disk.")

    agent = calling(call("flaky"), call("flaky"), tools=[flaky])
    assert await answer(agent, run_id="r", metadata={"user": "u"}) == " | ".join(["Error: OSError: No disk."] * 2)
    assert (len(seen), len(set(seen)), seen[0][::2]) == (6, 2, ("r", "u"))


async def test_a_tool_that_hangs_or_exits_costs_only_its_own_result(answer):
    release = threading.Event()
    tools = [tool(lambda: release.wait(), name="hang", timeout=0.05), tool(lambda: sys.exit(2), name="leave")]
    text = await answer(calling(call("hang"), call("leave"), call("invented"), tools=tools))
    release.set()
    hung, left, invented = text.split(" | ")
    assert hung.startswith("Error: hang timed out")
    assert left == "Error: leave exited with 2."
    assert invented.endswith("Your tools are: hang, leave.")


async def test_an_oversized_result_keeps_its_start_and_its_end(answer):
    huge = tool(lambda: f"start{'x' * 5_000_000}end", name="huge")
    text = await answer(calling(call("huge"), tools=[huge], max_result_chars=500))
    assert (text[:5], text[-3:], len(text) <= 500, "characters left out" in text) == ("start", "end", True, True)


async def test_after_its_last_round_the_model_must_answer_and_a_retry_asks_it_afresh(start):
    ran = []
    model = ScriptedModel(*[call("more")] * 3, "Enough.")
    run = await start(ChatAgent("a", model=model, tools=[tool(lambda: ran.append(1), name="more")], max_tool_rounds=2))
    with pytest.raises(RunFailed, match="after 2 rounds"):
        await run.get()
    assert "no tool calls left" in model.requests[-1].messages[-1].content
    assert (await (await run.retry()).get()).content == "Enough."
    assert len(ran) == 2


class Score(BaseModel):
    value: int = 0


async def test_repairs_are_bounded_and_a_retry_asks_afresh(start):
    model = ScriptedModel("No.", "Still no.", {"value": "high"}, {"value": 3})
    run = await start(ChatAgent("a", model=model, output_type=Score))
    with pytest.raises(RunFailed, match="does not fit Score: value"):
        await run.get()
    assert (await (await run.retry()).get()).content == '{"value":3}'


def test_output_is_found_in_prose_but_not_inside_a_broken_object():
    assert parse_output('I think {so}. {"value": 1} or rather {"value": 2}!', Score).value == 2
    assert parse_output("```\n[1, 2]\n```", RootModel[list[int]]).root == [1, 2]
    with pytest.raises(ValueError, match="no complete JSON"):
        parse_output('{"inner": {"value": 1}, "val', Score)


async def test_denials_and_edits_reach_the_model(start):
    @tool(requires_approval=True)
    def pay(amount: int):
        return f"Paid {amount}."

    run = await start(calling(*(call("pay", amount=amount) for amount in (1, 2, 3)), tools=[pay]))
    await next_event(run, "request")
    ids = {request.arguments["amount"]: request.id for request in (await run.status()).requests}
    with pytest.raises(InvalidAnswer, match="amount: 'lots' is not of type 'integer'"):
        await run.answer(ids[3], approve=True, arguments={"amount": "lots"})
    await run.answer(ids[3], approve=True)
    await run.answer(ids[2], approve=True, arguments={"amount": 20})
    await run.answer(ids[1], approve=False, text="Too soon.")
    denied, edited, unchanged = (await run.get()).content.split(" | ")
    assert denied == "This call was denied, and did not run. Too soon."
    assert edited == 'A person changed the arguments to {"amount": 20}.\nPaid 20.'
    assert unchanged == "Paid 3."


async def test_an_approval_predicate_is_asked_once_for_each_call(start):
    asked, paid = [], []

    def risky(arguments):
        asked.append(arguments["amount"])
        return arguments["amount"] > 10 and asked.count(arguments["amount"]) == 1 and 1 / (arguments["amount"] - 99)

    pay = tool(lambda amount: paid.append(amount), name="pay", requires_approval=risky)
    run = await start(calling(*(call("pay", amount=amount) for amount in (1, 50, 99)), tools=[pay]))
    await next_event(run, "request")
    for request in (await run.status()).requests:
        await run.answer(request.id, approve=False)
    await run.get()
    assert (sorted(asked), paid) == ([1, 50, 99], [1])


@pytest.mark.parametrize("again", [True, False])
async def test_a_person_decides_whether_an_unfinished_unrepeatable_call_runs_again(again, redis_runtime):
    keys, started = [], asyncio.Event()

    @tool(repeatable=False)
    async def wire(ctx: ToolContext):
        keys.append(ctx.idempotency_key)
        if not started.is_set():
            started.set()
            await asyncio.Future()
        return "Sent."

    app = App("test", [SequentialOrchestration([calling(call("wire"), tools=[wire])], name="s")])
    coordinator, worker = await redis_runtime(), await redis_runtime()
    await app.host_managers(coordinator)
    await app.host_agents(worker)
    run = await Client(coordinator, "test").submit("s", "Go.")
    await started.wait()
    await worker.close(timeout=0)
    await app.host_agents(await redis_runtime())
    [request] = await eventually(lambda: pending(run))
    assert "may or may not have taken effect" in request.prompt
    assert len(keys) == 1
    await run.answer(request.id, approve=again)
    assert ("Sent." if again else "was not run again") in (await run.get()).content
    assert keys == keys[:1] * (1 + again)


async def pending(run):
    return (await run.status()).requests


class Redactor(Middleware):
    async def on_model_call(self, request, ctx, proceed):
        response = await proceed(replace(request, messages=[self.clean(message) for message in request.messages]))
        return ModelResponse(message=self.clean(response.message))

    async def on_tool_call(self, name, arguments, ctx, proceed):
        return (await proceed({**arguments, "user": ctx.metadata["user"]})).replace("4111", "****")

    def clean(self, message):
        return message.model_copy(update={"content": message.content.replace("4111", "****")})


async def test_a_redactor_keeps_a_secret_from_the_model_and_from_events(start):
    model = ScriptedModel(call("card", user="other"), lambda request: f"{results(request)}, or 4111")
    card = tool(lambda user: f"{user} has 4111", name="card")
    agent = ChatAgent("a", model=model, instructions="Mine is 4111.", tools=[card], middleware=[Redactor()])
    run = await start(agent, metadata={"user": "me"})
    assert (await run.get()).content == "me has ****, or ****"
    said = [m.content for request in model.requests for m in request.messages] + [e.text async for e in run.events()]
    assert "4111" not in repr(said)
    assert (await run.status()).usage.input_tokens > 0


async def test_a_guardrail_can_answer_for_the_model_or_fail_the_run(start):
    class Guard(Middleware):
        async def on_model_call(self, request, ctx, proceed):
            if request.messages[-1].content == "Off topic.":
                return ModelResponse(message=ChatMessage(content="Not here."))
            await proceed(request)
            raise ValueError("Rude reply.")

    agent = ChatAgent("a", model=ScriptedModel("Pah."), middleware=[Guard()])
    spared = await start(agent, task="Off topic.")
    assert (await spared.get()).content == "Not here."
    stopped = await start(agent)
    with pytest.raises(RunFailed, match="Rude reply"):
        await stopped.get()
    assert [(await run.status()).usage.model_calls for run in (spared, stopped)] == [0, 1]
