"""The steps and messages that other frameworks' agents stored in format 2 still serve."""

import pytest

from orchestrations import Client
from runtime_core._envelope import FORMAT
from tests.frameworks import kits
from tests.frameworks.stage import StrictServer, results

from .adopted_app import FRAMEWORKS, SUFFIX, make_adopted, make_clerk
from .opening import fixture_of, opened


@pytest.fixture(autouse=True)
def quiet_frameworks(loopback_only, monkeypatch):
    for name, value in kits.QUIET.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=range(2, FORMAT + 1))
async def answer(request, redis_url):
    """Hosts a team, answers the request of its stored run, and returns that run's last words."""
    async with opened(redis_url, fixture_of(request.param, SUFFIX), "as stored") as (runtime, _):

        async def answer(team, **answer):
            await make_adopted(team).host(runtime)
            run = await Client(runtime).run(team.name)
            [request] = (await run.status()).requests
            await run.answer(request.id, **answer)
            return (await run.get()).content

        yield answer


@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_an_agent_goes_on_from_its_approval_with_its_history_and_repeats_nothing(answer, framework):
    async with StrictServer() as server:
        team, ran = make_clerk(framework, server)
        server.script.append("Refunded.")
        assert await answer(team, approve=True) == "Refunded."
    assert ran == ["refund 2"] and server.complaints == []
    assert [results(body) for body in server.requests] == [["found 1", "found 2", "paid 2"]]
