import asyncio
import os
import resource
import signal

import pytest

from runtime_core import AgentId
from tests.ops.held_app import Divide
from tests.ops.rig import APP, holders, release
from tests.support.waiting import eventually


async def test_a_blocking_tool_that_outlasts_five_leases_runs_once_also_while_draining(fleet, client):
    first = await fleet.start("worker", APP, "--lease", 1)
    run = await client.submit("hold", "Go.")
    await holders(fleet.folder)
    assert (await (await client.submit("echo", "Meanwhile.")).get()).content == str(first.pid)
    await fleet.start("worker", APP, "--lease", 1)
    await asyncio.sleep(2)  # the passing of leases is the point
    first.signal(signal.SIGTERM)
    await first.prints("is draining")
    assert (await (await client.submit("echo", "New work.")).get()).content != str(first.pid)
    await asyncio.sleep(3)
    release(fleet.folder)

    assert (await run.get()).content == str(first.pid)
    assert await holders(fleet.folder) == [first.pid]
    assert await first.wait() == 0


@pytest.mark.parametrize("second_signal", [True, False], ids=["a second signal", "the end of the drain"])
async def test_turns_are_handed_back_and_the_process_ends_despite_a_stuck_thread(fleet, client, second_signal):
    first = await fleet.start("worker", APP, "--drain", 3600 if second_signal else 0.1)
    run = await client.submit("pool" if second_signal else "hold", "Go.")
    await holders(fleet.folder)
    first.signal(signal.SIGTERM)
    await first.prints("is draining")
    if second_signal:
        first.signal(signal.SIGINT)
    assert await first.wait() == 0

    release(fleet.folder)
    second = await fleet.start("worker", APP)
    assert (await run.get()).content == str(second.pid)
    assert {event.data["tries"] async for event in run.events() if event.type == "turn_started"} == {1}


async def test_two_workers_share_the_load(fleet, client):
    workers = await asyncio.gather(*(fleet.start("worker", APP, "--concurrency", 3) for _ in range(2)))
    runs = [await client.submit("hold", "Go.") for _ in range(6)]

    assert sorted(await holders(fleet.folder, 6)) == sorted([worker.pid for worker in workers] * 3)
    release(fleet.folder)
    await asyncio.gather(*(run.get() for run in runs))


async def test_agents_chooses_agents_and_plain_actors_whatever_their_names(fleet, coordinator):
    worker = await fleet.start("worker", APP, "--agents", "file counter, Smith, Jane", "--agents", "divider")

    async def hosted():
        return [each.types for each in await coordinator.store.processes() if each.name.endswith(f":{worker.pid}")]

    assert await coordinator.send_message(Divide(by=3), AgentId("divider", "a")) == 4
    assert await eventually(hosted) == [("divider", "shop.Smith, Jane", "shop.file counter")]


async def test_an_empty_list_of_agents_is_refused_and_does_not_mean_all(fleet):
    done = await fleet.command("worker", APP, "--agents", "")
    assert (done.code, done.err.count("\n")) == (1, 1)
    assert "has no agent ''" in done.err and "holder" in done.err


async def test_a_signal_while_the_app_loads_ends_the_process_quietly(fleet):
    (fleet.folder / "slow.py").write_text("import time\nprint('loading', flush=True)\ntime.sleep(3600)")
    worker = await fleet.start("worker", "slow.py", ready="loading")
    assert (await worker.terminate(), worker.output) == (0, "loading\n")


async def test_a_signal_while_connecting_ends_the_process_quietly(fleet):
    callers = asyncio.Queue()
    async with await asyncio.start_server(lambda _, writer: callers.put_nowait(writer), "127.0.0.1", 0) as silent:
        url = f"redis://127.0.0.1:{silent.sockets[0].getsockname()[1]}"
        worker = await fleet.start("coordinator", APP, "--redis", url, ready=None)
        caller = await callers.get()
        assert await worker.terminate() == 0
        caller.close()
    assert "is ready" not in worker.output and "Traceback" not in worker.output


async def test_a_worker_raises_its_limit_of_open_files(fleet, client):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        await fleet.start("worker", APP)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    limit = int((await (await client.submit("files", "How many?")).get()).content)
    assert limit >= (10_240 if hard == resource.RLIM_INFINITY else min(hard, 10_240))


async def test_a_worker_without_telemetry_loads_none_of_it(fleet):
    worker = await fleet.start("worker", APP, env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in worker.output.split(os.linesep)}
    assert "msgpack" in loaded
    assert not loaded & {"opentelemetry.sdk.trace", "prometheus_client", "aiohttp.web"}
