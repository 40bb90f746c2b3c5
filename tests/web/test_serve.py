import re
import resource
import sys

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from broker_redis import LocalRedis, RedisRuntime
from orchestrations import App
from tests.support.waiting import eventually
from tests.web.teams import desk, problem, sent_events


async def test_serve_keeps_its_port_allows_many_streams_and_ends_them_on_sigterm(fleet, redis_runtime):
    await App("shop", [desk([])]).host(await redis_runtime())
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        process = await fleet.start("serve", "--port", 0)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    if sys.platform == "linux":
        assert resource.prlimit(process.pid, resource.RLIMIT_NOFILE)[0] >= min(hard, 10_240)
    url, port = re.search(r"(http://127\.0\.0\.1:(\d+)) is ready", process.output).groups()

    second = await fleet.command("serve", "--port", port)
    assert (second.code, second.err) == (1, f"Error: Port {port} on 127.0.0.1 is in use: choose another with --port.\n")

    async with httpx2.AsyncClient(base_url=url, timeout=60, trust_env=False) as http:
        await http.post("/v1/runs", json={"orchestration": "support", "task": "Refund.", "run_id": "r"})
        async with http.stream("GET", "/v1/runs/r/events") as response:
            events = sent_events(response)
            await anext(events)
            assert await process.terminate() == 0
            assert [event async for event in events][-1]["error"]["code"] == "unavailable"
    assert "ERROR" not in process.output


async def test_without_redis_the_gateway_is_alive_but_not_ready(serve, tmp_path):
    runtime = RedisRuntime(LocalRedis(tmp_path).url, outage_timeout=0.2)
    http = await serve(runtime)
    assert (await http.get("/healthz", headers={"Host": "pod"})).status_code == 200
    for path in ("/readyz", "/v1/runs"):
        assert problem(await http.get(path)) == (503, "unavailable")
    assert "retinue_http_requests_open 1" in (await http.get("/metrics")).text
    await runtime.close(timeout=0)


async def test_metrics_count_requests_by_route_and_show_the_backlog_without_a_worker(serve, redis_runtime):
    runtime = await redis_runtime()
    await App("shop", [desk([])]).host_managers(runtime)
    http = await serve(runtime, "secret")
    await http.get("/v1/runs")
    http.headers["Authorization"] = "Bearer secret"
    await http.post("/v1/runs", json={"orchestration": "support", "task": "Refund.", "run_id": "r"})
    for path in ("/v1/runs/a", "/v1/runs/b", "/absent"):
        await http.get(path)

    async def samples(name):
        families = text_string_to_metric_families((await http.get("/metrics")).text)
        every = (sample for family in families for sample in family.samples if sample.name == name)
        return {tuple(sample.labels.values()): sample.value for sample in every}

    assert await samples("retinue_http_request_seconds_count") == {
        ("other", "401"): 1,
        ("/v1/runs", "202"): 1,
        ("/v1/runs/{run_id}", "404"): 2,
        ("other", "404"): 1,
    }

    async def an_agent_has_mail():
        return any(type.startswith("shop.") for (_, type), count in (await samples("retinue_backlog")).items() if count)

    await eventually(an_agent_has_mail)


async def test_a_missing_extra_is_named(fleet, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['fastapi'] = None")
    finished = await fleet.command("serve", "--port", 0, env={"PYTHONPATH": str(tmp_path)})
    assert (finished.code, finished.err.count("\n")) == (1, 1)
    assert "pip install 'retinue[serve]'" in finished.err
