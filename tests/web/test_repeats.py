"""A client's repeat of a chat completion never makes the team act twice."""

import asyncio
import re

import httpx2
import openai
import pytest

from orchestrations import App, ChatAgent, Client, HandoffOrchestration, ModelError, RunCancelled, tool
from orchestrations.internal import abandon_after
from orchestrations.testing import ScriptedModel, call
from tests.support.waiting import eventually, next_event
from tests.web.teams import PacedModel, solo
from worker.gateway import chat, repeats

MAIL = {"model": "shop.mail", "messages": [{"role": "user", "content": "Write to Ann."}]}
KEYS = pytest.mark.parametrize("key", [{}, {"Idempotency-Key": "k"}], ids=["no key", "key"])
STREAMS = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


class Office:
    """A team that sends an email, and then says so by following the next of `scripts`, as `PacedModel` does."""

    def __init__(self, *scripts):
        self.sent = []
        self._calling, self._replying = ScriptedModel(default=call("send_email")), PacedModel(*scripts)

        @tool
        def send_email() -> str:
            """Send the email."""
            self.sent.append("email")
            return "Sent."

        clerk = ChatAgent("clerk", model=self, tools=[send_email])
        self.team = HandoffOrchestration([clerk, ChatAgent("other", model=ScriptedModel())], name="mail")

    async def complete(self, request, on_text):
        model = self._replying if request.messages[-1].role == "tool" else self._calling
        return await model.complete(request, on_text)


def client_of(http):
    return openai.AsyncOpenAI(base_url=f"{http.base_url}/v1", api_key="any", http_client=http, max_retries=0)


@pytest.fixture
async def runtime(redis_runtime):
    """Only Redis is shared by gateway processes. `test_chat.py` covers the broker in memory."""
    return await redis_runtime()


@pytest.fixture
def connect(runtime, serve):
    """Hosts a team, and gives OpenAI clients of two gateways. A test repeats by itself, as other clients do."""

    async def connect(team):
        await App("shop", [team]).host(runtime)
        return [client_of(await serve(runtime)) for _ in range(2)]

    return connect


async def ask(client, stream=False, headers=None, **changes):
    reply = await client.chat.completions.create(**MAIL | changes, stream=stream, extra_headers=headers)
    if stream:
        return "".join([chunk.choices[0].delta.content or "" async for chunk in reply])
    return reply.choices[0].message.content


async def runs(runtime):
    return (await Client(runtime).runs()).items


async def writing(runtime):
    """The one run, once it is in the middle of its text."""
    [status] = await eventually(lambda: runs(runtime))
    run = await Client(runtime).run(status.run_id)
    await next_event(run, "delta")
    return run


async def leave(asking):
    asking.cancel()
    await asyncio.wait([asking])


@KEYS
@STREAMS
async def test_a_repeat_after_a_failure_goes_on_from_the_journal(connect, runtime, key, stream):
    office = Office(*[["Half", ModelError("No credit.")]] * 2, ["It is sent."])
    clients = await connect(office.team)
    for client in clients:
        with pytest.raises(openai.APIError, match="No credit") as failed:
            await ask(client, stream, key)
        assert stream or failed.value.status_code == 502
    assert await ask(clients[0], stream, key) == "It is sent."
    assert office.sent == ["email"]
    third, second, first = await runs(runtime)
    assert (third.retry_of, second.retry_of) == (second.run_id, first.run_id)


@KEYS
@STREAMS
@pytest.mark.parametrize("first_stays", [True, False], ids=["still open", "gone"])
async def test_a_repeat_joins_the_run_under_way(connect, runtime, key, stream, first_stays):
    go = asyncio.Event()
    office = Office(["It is", go, " sent."])
    one, other = await connect(office.team)
    first = asyncio.create_task(ask(one, stream, key))
    run = await writing(runtime)
    if not first_stays:
        await leave(first)
    async with await other.chat.completions.create(**MAIL, stream=True, extra_headers=key) as repeat:
        go.set()
        chunks = [chunk async for chunk in repeat]
    assert (chunks[0].id, "".join(each.choices[0].delta.content or "" for each in chunks)) == (
        run.run_id,
        "It is sent.",
    )
    assert not first_stays or await first == "It is sent."
    assert office.sent == ["email"]


async def test_the_openai_client_that_times_out_and_tries_again_sends_one_email(connect, runtime):
    go = asyncio.Event()
    office = Office(["It is", go, " sent."])
    client, _ = await connect(office.team)

    async def time_out_once(request):
        if request.headers["x-stainless-retry-count"] == "0":
            request.extensions["timeout"]["read"] = 0.2
        else:
            go.set()

    client._client.event_hooks["request"].append(time_out_once)
    assert await ask(client.with_options(max_retries=1)) == "It is sent."
    assert (office.sent, len(await runs(runtime))) == (["email"], 1)


async def test_an_answer_that_came_too_late_is_given_to_the_repeat(connect, runtime):
    go = asyncio.Event()
    office = Office(["It is", go, " sent."])
    one, other = await connect(office.team)
    first = asyncio.create_task(ask(one))
    run = await writing(runtime)
    await leave(first)
    http = one._client
    await eventually(lambda: only_this_request_is_open(http))
    go.set()
    await run.get()
    assert (await ask(other), office.sent) == ("It is sent.", ["email"])


async def only_this_request_is_open(http):
    return "retinue_http_requests_open 1.0" in (await http.get("/metrics")).text


@STREAMS
async def test_the_same_request_after_an_answer_is_a_new_run_unless_it_says_that_it_repeats(connect, stream):
    office = Office([ModelError("No credit.")], ["First."], ["Second."], ["Third."])
    one, other = await connect(office.team)
    with pytest.raises(openai.APIError):
        await ask(one, stream)
    assert [await ask(client, stream) for client in (one, other, one)] == ["First.", "Second.", "Third."]
    assert await ask(other, stream, {"X-Stainless-Retry-Count": "1"}) == "Third."
    assert office.sent == ["email"] * 3


async def test_repeats_that_come_together_begin_one_run(connect, runtime):
    go = asyncio.Event()
    office = Office([go, ModelError("No credit.")], [asyncio.Event()])
    clients = await connect(office.team)

    async def together():
        return await asyncio.gather(*(each.chat.completions.create(**MAIL, stream=True) for each in clients * 5))

    streams = await together()
    go.set()
    for stream in streams:
        with pytest.raises(openai.APIError, match="No credit"):
            [_ async for _ in stream]
    assert len({stream.response.headers["x-run-id"] for stream in await together()}) == 1
    assert (office.sent, len(await runs(runtime))) == (["email"], 2)


async def test_a_run_is_stopped_only_by_the_latest_of_its_timers(connect, runtime):
    await connect(solo(PacedModel(*[[asyncio.Event()]] * 2)))
    wanted, unwanted = [await Client(runtime).submit("solo", "Write.") for _ in range(2)]
    await asyncio.gather(abandon_after(wanted, 0.5), abandon_after(wanted, 600), abandon_after(unwanted, 0.6))
    await next_event(unwanted, "run_ended")
    assert await wanted.cancel()


async def test_callers_who_can_be_told_apart_are_not_joined(connect):
    headers = [{"Authorization": "Bearer b"}, {"User-Agent": "b"}, {"X-Forwarded-For": "192.0.2.1:1, 10.0.0.1"}]
    others = [{"user": "b"}, {"metadata": {"customer": "b"}}, {"seed": 1}, *({"headers": each} for each in headers)]
    office = Office(*[[ModelError("No credit.")]] * 8)
    client, _ = await connect(office.team)
    same_as_the_last = {"headers": {"X-Forwarded-For": "192.0.2.1:2, 10.0.0.2", "X-Request-Id": "2"}}
    for changes in ({}, *others, same_as_the_last):
        with pytest.raises(openai.InternalServerError, match="No credit"):
            await ask(client, **changes)
    assert len(office.sent) == 1 + len(others)


async def test_a_repeat_joins_the_retry_that_a_person_began(connect, runtime):
    office = Office([ModelError("No credit.")], ["It is sent."])
    client, _ = await connect(office.team)
    with pytest.raises(openai.InternalServerError) as failed:
        await ask(client)
    await (await Client(runtime).run(failed.value.response.headers["x-run-id"])).retry()
    assert (await ask(client), office.sent, len(await runs(runtime))) == ("It is sent.", ["email"], 2)


async def test_a_repeated_stream_has_what_was_said_before_the_failure(connect):
    greeter = ChatAgent("greeter", model=ScriptedModel(["One moment.", call("transfer_to_clerk")]))
    clerk = ChatAgent("clerk", model=PacedModel(["Half", ModelError("No credit.")], ["Done."]))
    client, _ = await connect(HandoffOrchestration([greeter, clerk], name="mail"))
    with pytest.raises(openai.APIError):
        await ask(client, stream=True)
    assert await ask(client, stream=True) == "One moment.\n\nDone."


@STREAMS
async def test_an_abandoned_run_stops_and_a_late_repeat_does_not_act_again(connect, runtime, monkeypatch, stream):
    monkeypatch.setattr(repeats, "GRACE", 0.05)
    office = Office(["It is", asyncio.Event()])
    one, other = await connect(office.team)
    first = asyncio.create_task(ask(one, stream))
    run = await writing(runtime)
    await leave(first)
    with pytest.raises(RunCancelled):
        await run.get(timeout=60)
    with pytest.raises(openai.ConflictError, match="send a new Idempotency-Key, or wait"):
        await ask(other)
    assert ((await run.status()).stop_reason, office.sent) == ("abandoned", ["email"])


@STREAMS
async def test_a_run_is_abandoned_too_if_its_client_left_while_it_was_submitted(connect, runtime, monkeypatch, stream):
    monkeypatch.setattr(repeats, "GRACE", 0.05)
    client, _ = await connect(solo(PacedModel([asyncio.Event()]), name="mail"))
    submitted, requests = asyncio.Future(), []
    real_of, real_serving = repeats.ChatNote.of, chat.serving

    async def note_of(runtime, request, *rest):
        requests.append(request)
        return await real_of(runtime, request, *rest)

    async def serving_slowly(*arguments):
        [run] = await real_serving(*arguments)
        submitted.set_result(run)
        assert (await requests[0].receive())["type"] == "http.disconnect"
        return [run]

    monkeypatch.setattr(repeats.ChatNote, "of", note_of)
    monkeypatch.setattr(chat, "serving", serving_slowly)
    asking = asyncio.create_task(ask(client, stream))
    run = await submitted
    await leave(asking)
    await next_event(run, "run_ended")
    assert (await run.status()).stop_reason == "abandoned"


async def test_a_late_repeat_of_a_run_that_called_no_tool_is_answered(connect, runtime, monkeypatch):
    monkeypatch.setattr(repeats, "GRACE", 0.05)
    client, _ = await connect(solo(PacedModel(["It is", asyncio.Event()], ["Anew."]), name="mail"))
    first = asyncio.create_task(ask(client))
    run = await writing(runtime)
    await leave(first)
    await next_event(run, "run_ended")
    assert await ask(client, stream=True) == "Anew."


async def test_a_repeat_does_not_undo_a_cancel(connect, runtime):
    client, _ = await connect(solo(PacedModel(["It is", asyncio.Event()]), name="mail"))
    first = asyncio.create_task(ask(client))
    await (await writing(runtime)).cancel()
    for asking in (first, ask(client)):
        with pytest.raises(openai.ConflictError, match="was cancelled"):
            await asking
    assert len(await runs(runtime)) == 1


async def test_a_request_is_forgotten_after_a_while(connect, runtime, monkeypatch):
    monkeypatch.setattr(repeats, "REMEMBERED", 0.05)
    office = Office([ModelError("No credit.")], ["It is sent."])
    client, _ = await connect(office.team)
    with pytest.raises(openai.InternalServerError):
        await ask(client)

    async def forgotten():
        return not (await runtime.store.documents("retinue.chat")).items

    await eventually(forgotten)
    assert (await ask(client), office.sent) == ("It is sent.", ["email"] * 2)


async def test_a_repeat_finds_its_run_after_its_gateway_was_killed(fleet, runtime, serve):
    go = asyncio.Event()
    office = Office(["It is", go, " sent."])
    await App("shop", [office.team]).host(runtime)
    gateway = await fleet.start("serve", "--port", 0)
    url = re.search(r"(http://\S+) is ready", gateway.output)[1]
    async with httpx2.AsyncClient(base_url=url, trust_env=False) as http:
        first = asyncio.create_task(ask(client_of(http)))
        await writing(runtime)
        await gateway.kill()
        with pytest.raises(openai.APIConnectionError):
            await first
    go.set()
    assert (await ask(client_of(await serve(runtime))), office.sent) == ("It is sent.", ["email"])
