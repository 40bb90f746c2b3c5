"""`on_request` and `on_run_end`."""

import asyncio
import json
import runpy
from pathlib import Path

import pytest
from standardwebhooks import Webhook

from orchestrations import App, Client
from orchestrations._runs.hosting import notices
from runtime_core import Limits
from tests.runs.cast import Hang, Till, adds, asked, chain, text
from tests.support.waiting import eventually

SECRET = "whsec_" + "c2VjcmV0" * 4


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(notices, "_FIRST_WAIT", 0.001)


async def test_a_cancelled_runs_notice_comes_too_with_its_tenant_tags_and_metadata(host):
    ended = []
    client = await host(chain(Till().clerk()), on_run_end=ended.append)
    await asked(run := await client.submit("s", "x", tenant="acme", tags={"t": "1"}, metadata={"m": 2}))
    await run.cancel()
    [end] = await eventually(lambda: ended)
    assert (end.state, end.tenant, end.tags, end.metadata) == ("cancelled", "acme", {"t": "1"}, {"m": 2})


async def test_a_notice_that_keeps_failing_holds_up_nothing_and_ends_as_a_dead_letter(make_runtime, monkeypatch):
    monkeypatch.setattr(notices, "_TRIES", 3)
    runtime, heard = await make_runtime(limits=Limits(tries=1)), []

    async def record(end):
        heard.append(end.run_id)
        if end.run_id == "bad":
            raise ConnectionError("down")

    await App("test", [chain(adds("a"))], on_run_end=record).host(runtime)
    for run_id in ("bad", "good"):
        assert await text(await Client(runtime).submit("s", "x", run_id=run_id, conversation_id="c")) == "x+a"

    async def letters():
        return (await runtime.store.dead_letters()).items

    [letter] = await eventually(letters)
    await eventually(lambda: "good" in heard)
    assert ("down" in letter.error, sorted(heard)) == (True, ["bad", "bad", "bad", "good"])


async def test_a_notice_outlives_its_worker(redis_runtime):
    hang, heard, teams = Hang(), [], [chain(Till().clerk())]
    await App("test", teams, on_request=hang.__call__).host(first := await redis_runtime())
    run = await Client(await redis_runtime()).submit("s", "x")
    await hang.started.wait()
    await first.close(timeout=0)
    await App("test", teams, on_request=heard.append).host_agents(await redis_runtime(), only=[])
    assert await eventually(lambda: heard) == await asked(run)


async def test_the_examples_webhooks_pass_the_standards_own_check_and_keep_their_id_when_retried(runtime, monkeypatch):
    got = asyncio.Queue()
    statuses = iter([503, 204, 204])

    async def receive(reader, writer):
        _, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        got.put_nowait((headers, await reader.readexactly(int(headers["content-length"]))))
        writer.write(f"HTTP/1.1 {next(statuses)} X\r\ncontent-length: 0\r\nconnection: close\r\n\r\n".encode())
        writer.close()

    async def verified():
        headers, body = await got.get()
        Webhook(SECRET).verify(body, headers)
        return headers["webhook-id"], json.loads(body)

    async with await asyncio.start_server(receive, "127.0.0.1", 0) as server:
        monkeypatch.setenv("WEBHOOK_URL", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/")
        monkeypatch.setenv("WEBHOOK_SECRET", SECRET)
        await runpy.run_path(str(Path(__file__).parents[2] / "examples" / "webhook.py"))["app"].host(runtime)
        run = await Client(runtime).submit("refunds", "Order 17")
        refused, accepted = await verified(), await verified()
        assert (refused, accepted[1]["type"]) == (accepted, "request.opened")
        await run.answer(accepted[1]["data"]["id"], approve=True, by="lead-7")
        assert await run.get(timeout=60) == "Order 17 is refunded, as approved by lead-7."
        id, body = await verified()
        assert (id != accepted[0], body["data"]["state"]) == (True, "completed")
