"""Graphs, and the steps that they and custom patterns stand on."""

import asyncio

import pytest
from pydantic import BaseModel

from orchestrations import (
    Call,
    Edge,
    Finish,
    FunctionAgent,
    GraphOrchestration,
    Orchestration,
    RunFailed,
    Sleep,
    Steps,
    Wait,
)
from runtime_core import ConfigurationError
from tests.runs.cast import adds, chain, start, text


def joins(name):
    return FunctionAgent(name, lambda messages: " & ".join(message.content for message in messages[1:]))


def has(word):
    return lambda reply: word in reply.content


async def test_a_fan_out_runs_in_parallel_and_its_join_has_the_replies_in_order(host):
    together = asyncio.Barrier(2)

    async def meet(messages):
        await together.wait()
        return "met"

    a, left, right, further = adds("a"), FunctionAgent("left", meet), FunctionAgent("right", meet), adds("further")
    team = chain(further, name="team")
    graph = GraphOrchestration([Edge(a, [left, right]), Edge(left, team), Edge([team, right], joins("end"))])
    assert await text(await start(host, graph)) == "met+further & met"


@pytest.mark.parametrize(("task", "result"), [("red blue", "red"), ("blue", "blue"), ("grey", "other")])
async def test_a_switch_takes_one_branch_and_the_join_does_not_wait_for_the_others(host, task, result):
    a, red, blue, other = map(adds, ("a", "red", "blue", "other"))
    edges = [
        Edge(a, other, otherwise=True, when=has("grey")),
        Edge(a, blue, otherwise=True, when=has("blue")),
        Edge(a, red, when=has("red")),
        Edge([red, blue, other], joins("end")),
    ]
    assert await text(await start(host, GraphOrchestration(edges), task)) == f"{task}+a+{result}"


@pytest.mark.parametrize(
    ("limit", "result", "stop_reason"), [(5, "x+w+c+w+c+w+c", "completed"), (1, "x+w+c+w+c", "max_times")]
)
async def test_a_loop_ends_by_its_condition_or_its_limit(host, limit, result, stop_reason):
    writer, critic = adds("w"), adds("c")
    again = Edge(critic, writer, when=lambda reply: reply.content.count("w") < 3, max_times=limit)
    run = await start(host, GraphOrchestration([Edge(writer, critic), again]))
    assert (await text(run), (await run.status()).stop_reason) == (result, stop_reason)


async def test_several_ends_give_a_list_and_a_failed_node_is_retried_alone(host):
    spoke, problems = [], [ValueError("no ink")]

    def once(messages):
        if problems:
            raise problems.pop()
        return "fine"

    run = await start(host, GraphOrchestration([Edge(adds("a", spoke), [FunctionAgent("b", once), adds("c")])]))
    with pytest.raises(RunFailed, match="b failed"):
        await run.get(timeout=60)
    assert ([reply.content for reply in await (await run.retry()).get(timeout=60)], spoke) == (["fine", "x+a+c"], ["a"])


def test_a_graph_is_checked_when_it_is_built_and_can_be_drawn():
    a, b, c = map(adds, "abc")
    for edges, cause in [
        ([Edge(a, b), Edge(b, a)], "has no limit"),
        ([Edge(a, b), Edge(c, b)], "leads to 'c'"),
        ([Edge(a, b), Edge(a, b)], "twice"),
        ([], "list of edges"),
    ]:
        with pytest.raises(ConfigurationError, match=cause):
            GraphOrchestration(edges)
    drawn = GraphOrchestration([Edge(a, [b, c])]).to_mermaid()
    assert [line.strip() for line in drawn.splitlines() if "-->" in line] == [
        *("n_team --> n_0", "n_0 --> n_1", "n_0 --> n_2", "n_1 --> n_team", "n_2 --> n_team")
    ]


class Seen(BaseModel):
    values: list = []


class Custom(Orchestration):
    def initial_state(self):
        return Seen()

    def on_start(self, state, team):
        return Steps({"double": Call("double", {"number": 4}), "long": Sleep(3600)})

    def on_done(self, state, done, team):
        state.values.append([done.key, done.value])
        return Steps({"go": Wait("go")}, cancel=["long"]) if done.key == "double" else Finish(state.values)


async def test_a_custom_pattern_has_the_same_steps(host):
    def double(number: int):
        return 2 * number

    run = await start(host, Custom([adds("a")], tools=[double]))
    await run.signal("go", True)
    assert await run.get(timeout=60) == [["double", 8], ["go", True]]


@pytest.mark.parametrize("when", [None, has("+w+c+w")])
async def test_a_join_takes_the_reply_that_leaves_a_loop(host, when):
    plan, facts, writer, critic = map(adds, "pfwc")
    edges = [
        Edge(plan, [facts, writer]),
        Edge([facts, critic], joins("end"), when=when),
        Edge(writer, critic),
        Edge(critic, writer, when=lambda reply: reply.content.count("w") < 2, max_times=3),
    ]
    assert await text(await start(host, GraphOrchestration(edges))) == "x+p+f & x+p+w+c+w+c"
