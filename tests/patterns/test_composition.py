import pytest
from pydantic import BaseModel

from orchestrations import (
    ConcurrentOrchestration,
    FunctionAgent,
    GroupChatOrchestration,
    HandoffOrchestration,
    InvalidOutput,
    MagenticOrchestration,
    RoundRobinGroupChatManager,
    SequentialOrchestration,
    StandardMagenticManager,
    structured_outputs_transform,
)
from orchestrations.testing import ScriptedModel, call
from runtime_core import ConfigurationError, InProcessRuntime
from tests.patterns.cast import answer_in_turn, events, finish, ledger, prompt_text, says, scripted, speakers


class Order(BaseModel):
    id: int


async def invoked(team, task):
    async with InProcessRuntime() as runtime:
        return await (await team.invoke(task, runtime)).get(timeout=60)


async def test_patterns_nest_and_a_request_surfaces_from_the_innermost(host):
    clerk = scripted("clerk", "Which one?", ["Found it.", call("complete_task")])
    desk = HandoffOrchestration([clerk], name="desk", interactive=True)
    talk = GroupChatOrchestration([says("a"), desk], name="talk", manager=RoundRobinGroupChatManager(max_rounds=2))
    model = ScriptedModel("Facts.", "Plan.", ledger("talk", "Find it."), ledger(done=True), "Done.")
    run = await (await host(MagenticOrchestration([talk], manager=StandardMagenticManager(model)))).submit(
        "magentic", "?"
    )
    [request] = await answer_in_turn(run, {"text": "17"})
    assert (request.team, await speakers(run)) == ("desk", ["talk", "magentic"])
    assert "Find it." in prompt_text(clerk.model.requests[0])
    assert "talk: Found it." in prompt_text(model.requests[-1])


async def test_a_team_is_a_tool(host):
    panel = ConcurrentOrchestration([says("a"), says("b")], name="panel")
    boss = scripted(
        "boss", call("ask_panel", task="?"), lambda asked: asked.messages[-1].content, tools=[panel.as_tool()]
    )
    _, result = await finish(host, SequentialOrchestration([boss]))
    assert result.content == "a: a speaks\n\nb: b speaks"


async def test_type_arguments_give_pydantic_input_and_output():
    class Orders(SequentialOrchestration[Order, Order]):
        pass

    echo = FunctionAgent("echo", lambda seen: f"Here: {seen[-1].content}")
    assert await invoked(SequentialOrchestration[Order, Order]([echo]), Order(id=1)) == Order(id=1)
    assert await invoked(Orders([echo]), {"id": "2"}) == Order(id=2)
    with pytest.raises(InvalidOutput, match="does not fit Order"):
        await invoked(Orders([echo]), "No order.")


async def test_a_model_restates_the_result_as_a_type():
    model = ScriptedModel("Seven.", Order(id=7))
    transforms = {"input_transform": str.upper, "output_transform": structured_outputs_transform(Order, model)}
    team = ConcurrentOrchestration([FunctionAgent("a", lambda seen: seen[0].content), says("b")], **transforms)
    assert await invoked(team, "seven") == Order(id=7)
    assert "a: SEVEN\n\nb: b speaks" in prompt_text(model.requests[0])


@pytest.mark.parametrize("deltas", [True, False])
async def test_observers_get_each_reply_and_one_final_chunk(deltas):
    replies, chunks = [], []
    team = SequentialOrchestration(
        [scripted("a", "One two.")],
        deltas=deltas,
        agent_response_callback=lambda message: replies.append(message.content),
        streaming_agent_response_callback=lambda chunk, is_final: chunks.append((chunk.content, is_final)),
    )
    await invoked(team, "Count.")
    assert replies == ["".join(text for text, _ in chunks)] == ["One two."]
    assert [final for _, final in chunks] == [False] * (len(chunks) - 1) + [True]
    assert (len(chunks) > 1) == deltas


async def test_output_from_chooses_whose_replies_are_the_result(host):
    run, result = await finish(host, SequentialOrchestration([says("a"), says("b"), says("c")], output_from=["a", "b"]))
    assert [each.content for each in result] == ["a speaks", "b speaks"]
    assert [event.agent for event in await events(run, "message") if event.data.get("output")] == ["a", "b"]


def test_a_drawing_has_nested_teams_and_tools_and_keeps_names_as_text():
    inner = ConcurrentOrchestration([says('"] --> <b>')], name="panel")
    team = SequentialOrchestration([scripted("boss", tools=[says("aide").as_tool()]), inner], name="all")
    assert [line.strip() for line in team.to_mermaid().splitlines()] == [
        *("flowchart TD", 'subgraph n["all"]', 'n_team(["Sequential"])'),
        *('n_0["boss"]', 'n_0_0["aide"]', "n_0 -. tool .-> n_0_0"),
        *('subgraph n_1["panel"]', 'n_1_team(["Concurrent"])', 'n_1_0["#34;#93; --#62; #60;b#62;"]'),
        *("n_1_team --> n_1_0", "n_1_0 --> n_1_team", "end"),
        *("n_team --> n_0", "n_0 --> n_1", "n_1 --> n_team", "end"),
    ]


def test_teams_that_cannot_work_are_refused_when_built():
    with pytest.raises(ConfigurationError, match="no members"):
        GroupChatOrchestration([])
    with pytest.raises(ConfigurationError, match="called 'a'"):
        SequentialOrchestration([says("a"), says("a")])
    with pytest.raises(ConfigurationError, match="'a' is in the team 'handoff' twice"):
        HandoffOrchestration([says("a")] * 2)
    loop = SequentialOrchestration([says("a")], name="loop")
    loop.members += (loop,)
    with pytest.raises(ConfigurationError, match="contains itself: sequential > loop > loop"):
        SequentialOrchestration([loop])
