import asyncio
import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

from broker_redis import LocalRedis, RedisRuntime
from orchestrations import Client, RequestClosed
from tests.runs.cast import asked
from tests.support.fleet import Fleet
from tests.support.model_server import ModelServer
from tests.support.redis_server import server_program

DESK = (Path(__file__).parents[2] / "examples" / "support_desk.py").read_text()
NEXT_VERSION = DESK.replace("Handle refunds.", "Handle refunds kindly.").replace(
    "[triage, refunds]", '[triage, refunds, ChatAgent("billing", model=model)]'
)


def respond(body):
    if "transfer_to_refunds" in [tool["function"]["name"] for tool in body["tools"]]:
        return [("transfer_to_refunds", {})]
    last = body["messages"][-1]
    return last["content"] if last["role"] == "tool" else [("refund", {"order_id": "17"})]


async def test_a_refund_is_paid_once_after_everything_was_killed_and_redeployed(tmp_path):
    redis = LocalRedis(tmp_path / "redis", program=await server_program(), config={"appendfsync": "always"})
    async with redis, ModelServer(respond) as models, Fleet(redis.url, "desk", tmp_path) as fleet:
        env = {"OPENAI_BASE_URL": models.url, "OPENAI_API_KEY": "unused"}

        async def deploy(code, name):
            (tmp_path / name).write_text(code)
            return await asyncio.gather(*(fleet.start(role, name, env=env) for role in ("worker", "coordinator")))

        evening = await deploy(DESK, "desk.py")
        async with RedisRuntime(redis.url, namespace="desk") as runtime:
            run = await Client(runtime, "shop").submit("support", "Order 17 arrived broken.", run_id="ticket-17")
            [request] = await asked(run)
        for process in evening:
            await process.kill()
        os.kill(redis.pid, signal.SIGKILL)
        await redis.stop()

        await redis.start()
        morning = await deploy(NEXT_VERSION, "next_desk.py")
        async with RedisRuntime(redis.url, namespace="desk") as one, RedisRuntime(redis.url, namespace="desk") as two:
            assert (await Client(one).requests()).items == [request]
            assert "billing" in (await Client(one).apps())[0].members
            runs = [await Client(runtime, "shop").run("ticket-17") for runtime in (one, two)]
            answers = await asyncio.gather(
                *(run.answer(request.id, approve=True) for run in runs), return_exceptions=True
            )
            assert {type(answer) for answer in answers} == {type(None), RequestClosed}
            assert (await runs[0].get(timeout=120)).content == "Order 17 is refunded."
        for process in morning:
            await process.kill()

    assert sum(process.output.count("Refunding order") for process in (*evening, *morning)) == 1
    with closing(sqlite3.connect(tmp_path / "refunds.sqlite3")) as ledger:
        assert ledger.execute("SELECT order_id FROM refunds").fetchall() == [("17",)]
    assert ["kindly" in body["messages"][0]["content"] for body in models.requests] == [False, False, True]
