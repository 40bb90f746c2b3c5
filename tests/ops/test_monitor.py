import json
import signal

from runtime_core import AgentId
from tests.ops.held_app import Divide
from tests.ops.rig import APP, Endpoints, holders, release
from tests.support.proxy import Proxy


async def test_a_worker_is_alive_but_not_ready_while_redis_is_away_or_it_drains(fleet, client, redis_url):
    async with Proxy(redis_url) as proxy:
        worker = await fleet.start("worker", APP, "--redis", proxy.url, env={"RETINUE_MONITOR": "127.0.0.1:0"})
        endpoints = Endpoints.of(worker)
        await endpoints.answers("/readyz", 200, "ready")

        proxy.partition()
        assert await endpoints.get("/readyz") == (503, "Redis is away")
        assert await endpoints.get("/healthz") == (200, "alive")
        assert await endpoints.samples("retinue_slots") == [100]
        proxy.heal()
        await endpoints.answers("/readyz", 200, "ready")

        await client.submit("hold", "Go.")
        await holders(fleet.folder)
        worker.signal(signal.SIGTERM)
        await endpoints.answers("/readyz", 503, "draining")
        assert await endpoints.get("/healthz") == (200, "alive")
        release(fleet.folder)
        assert await worker.wait() == 0


async def test_metrics_count_what_happened(fleet, client, coordinator):
    env = {"RETINUE_LIMITS__TRIES": "3", "RETINUE_LIMITS__RETRY_DELAY": "0.01"}
    endpoints = Endpoints.of(await fleet.start("worker", APP, "--monitor", 0, "--agents", "holder,divider", env=env))
    assert await endpoints.samples("retinue_dead_letters_total", type="divider") == [0]
    release(fleet.folder)
    run = await client.submit("hold", "Go on then.")
    await run.get()
    await coordinator.tell(Divide(by=0), AgentId("divider", "a"))
    await client.submit("echo", "Nobody hosts this.")

    await endpoints.reaches(1, "retinue_dead_letters_total", type="divider")
    await endpoints.reaches(2, "retinue_retries_total", type="divider")
    await endpoints.reaches(3, "retinue_turn_seconds_count", type="divider", outcome="error")
    await endpoints.reaches(1, "retinue_turn_seconds_count", type="shop.holder", outcome="ok")
    await endpoints.reaches(1, "retinue_backlog", type="shop.Smith, Jane", state="ready")
    await endpoints.reaches(2, "retinue_model_call_seconds_count", agent="holder")
    await endpoints.reaches(1, "retinue_tool_call_seconds_count", tool="hold")
    usage = (await run.status()).usage
    assert await endpoints.samples("retinue_tokens_total", kind="input") == [usage.input_tokens] != [0]

    taken = await fleet.command("coordinator", APP, "--monitor", endpoints.url.removeprefix("http://"))
    assert (taken.code, taken.err.count("\n")) == (1, 1)
    assert "Cannot listen on" in taken.err


async def test_json_logs_name_the_run_and_the_actor_and_mask_secrets(fleet, client, coordinator):
    env = {"RETINUE_LOG_FORMAT": "json", "RETINUE_LIMITS__TRIES": "1", "SHOP_API_KEY": "sk-very-secret"}
    worker = await fleet.start("worker", APP, env=env)
    await (await client.submit("echo", 'sk-very-secret\n"\x1b[2J', run_id="run/1", conversation_id="talk/1")).get()
    await coordinator.tell(Divide(by=0), AgentId("divider", "a"))
    await worker.prints("dead letter")
    await worker.terminate()

    entries = [json.loads(line) for line in worker.output.splitlines()]
    (heard,) = (entry for entry in entries if entry["logger"] == "shop")
    assert heard["message"] == 'Heard ***\n"\x1b[2J'
    assert (heard["run_id"], heard["conversation_id"]) == ("run/1", "talk/1")
    assert heard["actor"].startswith("shop.Smith, Jane/")
    (buried,) = (entry for entry in entries if "dead letter" in entry["message"])
    assert (buried["level"], buried["actor"]) == ("error", "divider/a")
    assert "ZeroDivisionError" in buried["exception"]
    assert "actor" not in entries[-1] and "\x1b" not in worker.output
