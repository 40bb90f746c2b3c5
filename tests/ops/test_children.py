import os
import signal

import psutil

from tests.ops.rig import APP, Endpoints, holders, release
from tests.support.waiting import eventually


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_processes_are_restarted_measured_together_and_drained(fleet, client):
    arguments = "--processes", 2, "--concurrency", 1, "--lease", 2, "--monitor", 0, "--agents", "holder,Smith, Jane"
    parent = await fleet.start("worker", APP, *arguments, ready="2 processes is ready")
    endpoints = Endpoints.of(parent)
    runs = [await client.submit("hold", "Go.") for _ in range(2)]
    victim, survivor = await holders(fleet.folder, 2)
    assert await endpoints.samples("retinue_slots_busy") == [1, 1]
    assert await endpoints.samples("retinue_backlog", type="shop.holder", state="ready") == [2]

    os.kill(victim, signal.SIGKILL)
    *_, replacement = await holders(fleet.folder, 3)
    assert {child.pid for child in psutil.Process(parent.pid).children()} == {survivor, replacement}
    await endpoints.reaches(1, "retinue_reclaims_total", type="shop.holder")
    await endpoints.answers("/readyz", 200, "ready")

    parent.signal(signal.SIGTERM)
    await parent.prints(f":{survivor} is draining")
    assert await endpoints.get("/readyz") == (503, "draining")
    release(fleet.folder)
    assert {int((await run.get()).content) for run in runs} == {survivor, replacement}
    assert await parent.wait() == 0


async def test_children_get_no_secret_as_an_argument_and_die_with_their_parent_even_when_frozen(fleet, redis_url):
    ready = "2 processes is ready"
    parent = await fleet.start("worker", APP, "--processes", 2, "--redis", redis_url, ready=ready)
    family = psutil.Process(parent.pid).children(recursive=True)
    assert not any(redis_url in word for member in family for word in member.cmdline())
    psutil.Process(parent.pid).children()[0].suspend()

    await parent.kill()
    await eventually(lambda: all(map(is_gone, family)))


async def test_children_that_cannot_start_give_their_own_error_once(fleet):
    (fleet.folder / "app.py").write_text("import no_such_module")
    done = await fleet.command("worker", "app.py", "--processes", 2)
    assert (done.code, done.err.count("\n")) == (1, 1)
    assert "app.py" in done.err and "no_such_module" in done.err
