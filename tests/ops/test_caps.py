"""A tenant's spending, and a missing worker, on real processes."""

import pytest

from orchestrations import Client, RunFailed
from tests.ops import capped_app
from tests.runs.cast import text


async def test_what_a_tenant_has_spent_outlives_the_worker_and_stops_no_other_tenant(fleet, redis_runtime):
    await capped_app.app.host_managers(runtime := await redis_runtime())
    client, worker = Client(runtime), await fleet.start("worker", capped_app.__file__)
    assert await text(await client.submit("support", "x", tenant="trial")) == "Fine."
    await worker.kill()
    await fleet.start("worker", capped_app.__file__)
    with pytest.raises(RunFailed, match="tenant has spent"):
        await text(await client.submit("support", "x", tenant="trial"))
    assert await text(await client.submit("support", "x", tenant="acme")) == "Fine."


async def test_doctor_misses_the_worker_of_an_agent_that_uses_another_as_a_tool(fleet, redis_runtime):
    await capped_app.app.host_managers(runtime := await redis_runtime())
    await capped_app.app.host_agents(runtime, only=["expert"])
    assert "No process hosts shop.clerk" in (await fleet.command("doctor", "--json")).out
