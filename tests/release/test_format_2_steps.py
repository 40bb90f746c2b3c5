"""The rarer steps of other frameworks' agents, and the keys of models, still have their names of format 2."""

import pytest

from orchestrations import Client, OpenAIModel
from runtime_core._envelope import FORMAT
from tests.frameworks.stage import Stage, StrictServer, results
from tests.support.waiting import eventually

from . import steps_app
from .adopted_app import make_adopted
from .opening import fixture_of, opened


@pytest.fixture
async def stage():
    async with StrictServer() as server:
        yield Stage(None, server, None)
    assert server.complaints == []


@pytest.fixture(params=range(2, FORMAT + 1))
async def answer(request, redis_url, stage):
    """Hosts a team, answers the request of its stored run, and returns that run's last words. It must ask no more."""
    async with opened(redis_url, fixture_of(request.param, "-steps"), "as stored") as (runtime, _):
        stage.client = Client(runtime)

        async def answer(team, **answer):
            await make_adopted(team).host(runtime)
            run = await stage.client.run(team.name)
            [request] = (await run.status()).requests
            await run.answer(request.id, **answer)

            async def has_ended():
                status = await run.status()
                assert not status.requests
                return status.ended

            await eventually(has_ended)
            return (await run.get()).content

        yield answer


async def test_a_graph_keeps_its_checkpoint_and_the_calls_and_answers_of_its_unfinished_node(stage, answer):
    assert await answer(steps_app.make_graph(stage), text="Quite.") == "A draft. found 1 Yes. Quite."
    assert stage.ran == stage.requests == []


async def test_a_graph_makes_the_handoff_that_its_model_called(stage, answer):
    assert await answer(steps_app.make_handover(stage), text="Yes.") == "Expert here."
    assert stage.requests == []


async def test_langchain_keeps_its_answers_an_edited_result_and_the_calls_of_middleware_and_tools(stage, answer):
    stage.script(lambda body: results(body)[-1])
    assert await answer(steps_app.make_interrupts(stage), text="Quite.") == "['b'] Go ahead. Yes. Quite."
    assert (stage.ran, len(stage.requests)) == (["confirm"] * 3, 1)  # to each of its interrupts, and to its end
    events = (await stage.client.run("interrupts")).events()
    begun = [event.data["tool"] async for event in events if event.type == "tool_call"]
    assert begun.count("confirm") == 3  # at first, and after each answer, but not for a stop that is replayed


async def test_pydantic_ai_keeps_its_deferral_its_lists_of_tools_and_the_calls_of_capabilities_and_tools(stage, answer):
    stage.script(lambda body: results(body)[-1])
    assert await answer(steps_app.make_deferrals(stage), approve=True) == "found 1"
    assert (stage.ran, len(stage.requests)) == (["list 1", "weigh 1", "list 2"], 1)  # a call lists its toolset too


@pytest.mark.parametrize("name", steps_app.THINKERS)
async def test_a_model_is_sent_its_reasoning_back(stage, answer, name):
    stage.script(lambda body: body["messages"][-2].get("reasoning_content", "It is lost."))
    assert await answer(steps_app.make_thinker(stage, name), approve=True) == "It is owed."
    assert (stage.ran, len(stage.requests)) == (["refund 1"], 1)


def test_a_models_key_on_the_responses_api_is_that_of_format_2():
    """No fixture has a reply from that API."""
    (model := OpenAIModel("small", base_url="http://127.0.0.1:9/v1", api="responses")).prepare()
    assert model._origins[model._api] == "small@f31c9ada"
