"""Runs that outlive the processes and the code that they began with. Each runtime stands for a process."""

import pytest

from orchestrations import App, Client, FunctionAgent, HandoffOrchestration, ModelError, RunCancelled, RunFailed
from runtime_core import CodeMissing
from tests.runs.cast import Till, adds, asked, chain, reaches, text


@pytest.fixture
def deploy(redis_runtime):
    """Stops the process before, and starts one with these teams, if there are any."""
    running = []

    async def deploy(*teams):
        if running:
            await running.pop().close()
        if teams:
            running.append(await redis_runtime())
            await App("test", teams).host(running[0])

    return deploy


@pytest.fixture
async def client(redis_runtime):
    return Client(await redis_runtime(), "test")


async def test_a_run_keeps_the_roster_that_it_began_with(deploy, client):
    await deploy(chain(Till().clerk(), adds("a")))
    run = await client.submit("s", "x")
    [request] = await asked(run)
    await deploy(chain(adds("new"), Till().clerk(), adds("b"), adds("a")))
    await run.answer(request.id, approve=True)
    assert await text(run) == "paid 17+a"


@pytest.mark.parametrize("change", ["paused agent", "next agent", "team", "pattern"])
async def test_missing_code_blocks_a_run_until_it_is_back(deploy, client, change):
    clerk, last = Till().clerk(), adds("last")
    await deploy(chain(clerk, last))
    run = await client.submit("s", "x")
    [request] = await asked(run)
    team, cause = {
        "paused agent": (chain(last), "'clerk'"),
        "next agent": (chain(clerk), "'last'"),
        "team": (chain(clerk, last, name="other"), "'s'"),
        "pattern": (HandoffOrchestration([clerk, last], name="s"), "cannot read the run's state"),
    }[change]
    await deploy(team)
    await run.answer(request.id, approve=True)
    assert cause in (await reaches(run, "blocked")).waiting_for
    assert [status.run_id for status in (await client.runs(state="blocked")).items] == [run.run_id]
    await deploy(chain(clerk, last))
    assert await text(run) == "paid 17+last"


async def test_a_blocked_run_can_be_cancelled(deploy, client):
    await deploy(chain(adds("a"), adds("b"), review=["a"]))
    run = await client.submit("s", "x")
    [request] = await asked(run)
    await deploy(chain(adds("a")))
    await run.answer(request.id, approve=True)
    await reaches(run, "blocked")
    await run.cancel()
    with pytest.raises(RunCancelled):
        await run.get(timeout=60)


@pytest.mark.parametrize("branch", ["retry", "fork"])
async def test_a_conversation_goes_on_after_its_queued_run_was_cancelled(deploy, client, branch):
    team = chain(adds("a"), Till().clerk(ModelError("401"), "Done."))
    await deploy(team)
    run = await client.submit("s", "x")
    with pytest.raises(RunFailed):
        await run.get()
    await deploy()
    queued = await getattr(run, branch)()
    status = await queued.status()
    assert (status.state, "No coordinator" in status.waiting_for) == ("queued", True)
    await queued.cancel()
    await deploy(team)
    with pytest.raises(RunCancelled):
        await queued.get()
    later = await client.submit("s", "y", conversation_id=queued.conversation_id)
    await later.get()
    assert [message.content for message in await later.transcript()] == ["x", "x+a", "y", "y+a", "Done."]


async def test_a_cancel_withdraws_requests_with_no_coordinator(deploy, client):
    await deploy(chain(Till().clerk()))
    run = await client.submit("s", "x")
    await asked(run)
    await deploy()
    assert await run.cancel()
    assert ((await client.requests()).items, (await run.status()).requests) == ([], [])


async def test_the_transcript_of_a_run_that_never_began_stays_empty(deploy, client):
    await deploy(chain(adds("a")))
    await deploy()
    run = await client.submit("s", "x")
    await run.cancel()
    await deploy(chain(adds("a")))
    await reaches(run, "cancelled")
    await (await client.submit("s", "y", conversation_id=run.conversation_id)).get()
    assert await run.transcript() == []


@pytest.mark.parametrize("nested", [False, True])
async def test_a_member_that_waits_for_code_blocks_its_run(host, nested):
    deployed = []

    async def speak(messages):
        if not deployed:
            raise CodeMissing("Deploy the parser.")
        return "parsed"

    member = FunctionAgent("a", speak)
    client = await host(chain(chain(member, name="inner") if nested else member))
    run = await client.submit("s", "x")
    assert (await reaches(run, "blocked")).waiting_for == "a cannot take its turn. Deploy the parser."
    deployed.append(True)
    assert await text(run) == "parsed"
