"""Graphs that are not made by `create_agent`."""

import asyncio
import json
import operator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict
from uuid import UUID, uuid4

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool, tool
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Send, interrupt
from pydantic import BaseModel, Field

from orchestrations import Budget, Client, RunCancelled, RunFailed, Turn
from orchestrations.frameworks import adopt
from runtime_core import BrokerUnavailable, ConfigurationError
from tests.frameworks.kits import langchain as own_kit
from tests.frameworks.stage import calls, offered, results, text_of
from tests.frameworks.test_langchain import answer
from tests.frameworks.test_teams import desk
from tests.runs.cast import asked, text


@pytest.fixture
def kit():
    return own_kit


def graph(*nodes, state=MessagesState, parallel=False, **options):
    builder = StateGraph(state)
    for before, node in zip([None, *nodes], nodes, strict=False):
        builder.add_node(node).add_edge(START if parallel or not before else before.__name__, node.__name__)
    return builder.compile(name="graph", **options)


def react(stage, tools=None, **options):
    tools = [tool(each) for each in tools or stage.tools]
    model = own_kit.model(stage.server.url).bind_tools(tools)

    async def think(state):
        return {"messages": await model.ainvoke(state["messages"])}

    builder = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode(tools))
    builder.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return adopt(builder.compile(name="clerk"), **options)


def says(text):
    return {"messages": AIMessage(text)}


async def test_finished_nodes_and_the_calls_before_an_interrupt_are_not_repeated(stage):
    model = own_kit.model(stage.server.url)

    def prepare(state):
        stage.ran.append("prepare")

    def draft(state):
        poem = "".join(chunk.text for chunk in model.stream(state["messages"]))
        return says(f"{poem} {interrupt({'draft': poem})}")

    stage.script("An ode.")
    run = await stage.start(adopt(graph(prepare, draft)))
    request = await answer(run, text="Fine.")
    assert (request.kind, request.prompt) == ("input", '{"draft":"An ode."}')
    assert (await text(run), stage.ran, len(stage.requests)) == ("An ode. Fine.", ["prepare"], 1)
    assert "".join([event.text async for event in run.events() if event.type == "delta"]) == "An ode."
    assert (await run.status()).usage.total_tokens == 12


async def test_interrupts_are_open_at_once_and_answers_must_fit_their_schemas(stage):
    class Size(BaseModel):
        cm: int

    async def size(state):
        return says(repr(interrupt("Size?", response_schema=Size)))

    async def wrap(state):
        return says(f"{interrupt('Wrap?', response_schema=bool)} {interrupt('For whom?')}")

    run = await stage.start(adopt(graph(size, wrap, parallel=True)))
    sized, wrapped = sorted(await asked(run, 2), key=lambda request: request.prompt)
    await run.answer(wrapped.id, approve=False)
    await run.answer(sized.id, text="big")
    assert (await answer(run, text='{"cm": 3}')).prompt.startswith("That answer does not fit")
    assert (await answer(run, text="7")).prompt == "For whom?"
    await run.get()
    assert [each.content for each in await run.transcript()][-2:] == ["Size(cm=3)", "False 7"]


async def test_tools_of_one_node_keep_their_own_approvals_interrupts_and_results(stage):
    async def confirm(order: str) -> str:
        """Ask the customer."""
        return f"{order} {interrupt(f'Sure of {order}?')}"

    stage.script(calls("confirm 1", "confirm 2", "look 3", "refund 4", "broken 5"), "Done.")
    run = await stage.start(react(stage, [confirm, *stage.tools], requires_approval=["refund"]))
    for _ in range(3):
        request = (await asked(run))[0]
        edit = {"approve": True, "arguments": {"order": "9"}}
        await run.answer(request.id, **edit if request.tool else {"text": f"yes{request.prompt[-2]}"})
    assert (await text(run), sorted(stage.ran)) == ("Done.", ["broken 5", "look 3", "refund 9"])
    told = results(stage.requests[1])
    assert told[:3] == ["1 yes1", "2 yes2", "found 3"] and "paid 9" in told[3] and "bank is closed" in told[4]
    assert [each.content for each in await run.transcript() if each.role == "tool"] == told


async def test_it_hands_over_and_its_earlier_turns_go_back(stage):
    stage.script(calls("look 1", "transfer_to_expert"), calls("transfer_to_expert"))
    run = await stage.start(desk(react(stage), handoff_instructions="Hand over."))
    assert (await text(run), stage.ran) == ("Expert here.", ["look 1"])
    assert "transfer_to_expert" in offered(stage.requests[0])
    assert "Hand over." in text_of(stage.requests[0]["messages"][0])


async def test_a_budget_a_retry_a_later_turn_and_a_fork_repeat_no_tool(stage):
    stage.script(calls("look 1"), calls("look 2"), "Done.", "Again.", calls("look 1"), lambda body: results(body)[0])
    run = await stage.start(react(stage), budget=Budget(tokens=20))
    with pytest.raises(RunFailed) as failure:
        await run.get()
    assert failure.value.stop_reason == "token_budget"
    run = await run.retry(budget=Budget(tokens=100))
    assert await text(run) == "Done."
    assert await text(await stage.client.submit("s", "More.", conversation_id=run.conversation_id)) == "Again."
    assert stage.requests[3]["messages"][:5] == stage.requests[2]["messages"]
    assert (await text(await run.fork(0, reuse_tools=True)), stage.ran) == ("found 1", ["look 1", "look 2"])


async def test_a_loop_of_tool_calls_ends(stage):
    stage.script(*(calls(f"look {number}") for number in range(3)))
    with pytest.raises(RunFailed, match="raise max_tool_rounds"):
        await (await stage.start(react(stage, max_tool_rounds=2))).get()


async def test_a_cancel_stops_the_call_in_flight(stage):
    stage.script(calls("slow 1"))
    run = await stage.start(react(stage))
    await stage.started.wait()
    await run.cancel()
    await stage.stopped.wait()
    with pytest.raises(RunCancelled):
        await run.get()


@pytest.mark.parametrize("lost", range(10))
async def test_whichever_record_is_lost_no_call_is_repeated(stage, monkeypatch, lost):
    step, failed = Turn.step, []

    async def failing(turn, name, *args, **options):
        if name == f"graph.{lost}" and not failed:
            failed.append(name)
            raise BrokerUnavailable("Redis is away.")
        return await step(turn, name, *args, **options)

    monkeypatch.setattr(Turn, "step", failing)
    stage.script(calls("look 1", "refund 2"), "Done.")
    run = await stage.start(react(stage, requires_approval=["refund"]))
    await answer(run, approve=True)
    assert (await text(run), stage.ran, len(stage.requests), len(failed)) == ("Done.", ["look 1", "refund 2"], 2, 1)


async def test_a_retry_asks_again_for_the_reply_that_a_node_could_not_use(stage):
    async def parse(state):
        return says(str(int((await own_kit.model(stage.server.url).ainvoke("A number?")).text)))

    stage.script("Seven.", "7")
    run = await stage.start(adopt(graph(parse)))
    with pytest.raises(RunFailed, match="invalid literal"):
        await run.get()
    assert await text(await run.retry()) == "7"


async def test_an_agent_as_a_node_asks_and_goes_on(stage):
    builder = StateGraph(MessagesState).add_node("clerk", stage.native(approve=["refund"])).add_edge(START, "clerk")
    stage.script(calls("look 1"), calls("refund 1", "refund 2"), "Done.")
    run = await stage.start(adopt(builder.compile(name="shop")))
    for request in await asked(run, 2):
        await run.answer(request.id, approve=request.arguments == {"order": "2"})
    assert (await text(run), stage.ran, len(stage.requests)) == ("Done.", ["look 1", "refund 2"], 3)


async def test_a_retry_calls_the_tool_again_whose_failure_ended_the_graph_and_no_other(stage):
    look, _, _, broken = map(tool, stage.tools)

    @tool
    async def flaky(order: str) -> str:
        """Ask the carrier."""
        stage.ran.append("flaky")
        if not stage.release.is_set():
            raise ConnectionError("The carrier is away.")
        return "Shipped."

    async def ship(state):
        with suppress(Exception):
            await broken.ainvoke({"order": "1"})
        await look.ainvoke({"order": "1"})
        return says(await flaky.ainvoke({"order": "1"}))

    run = await stage.start(adopt(graph(ship)))
    with pytest.raises(RunFailed, match="The carrier is away"):
        await run.get()
    stage.release.set()
    assert (await text(await run.retry()), stage.ran) == ("Shipped.", ["broken 1", "look 1", "flaky", "flaky"])


async def test_a_call_with_a_new_object_or_a_set_in_another_order_is_not_repeated(stage):
    class Connection:
        pass

    class Audience(BaseModel):
        keys: set[int]
        trace: UUID = Field(default_factory=uuid4, exclude=True)

    @tool
    def post(connection: Any, to: Any) -> str:
        """Post it."""
        stage.ran.append("post")
        return "Posted."

    connections, orders = [Connection(), Connection()], [{0, 8}, {8, 0}]  # as two processes would have them
    assert [*orders[0]] != [*orders[1]]

    async def publish(state):
        replay = len(stage.ran)
        posted = await post.ainvoke({"connection": connections[replay], "to": Audience(keys=orders[replay])})
        return says(f"{posted} {interrupt('Good?')}")

    run = await stage.start(adopt(graph(publish)))
    await answer(run, text="Yes.")
    assert (await text(run), stage.ran) == ("Posted. Yes.", ["post"])


async def test_a_call_may_name_another_model(stage):
    model = own_kit.model(stage.server.url).bind(model="large")

    async def think(state):
        await model.ainvoke("One.")
        return says("".join([chunk.text async for chunk in model.astream("Two.")]))

    stage.script("First.", "Second.")
    assert await text(await stage.start(adopt(graph(think)))) == "Second."
    assert [body["model"] for body in stage.requests] == ["large", "large"]


async def test_a_task_that_outlives_its_graph_is_outside_the_turn(stage):
    model, left = own_kit.model(stage.server.url).model_copy(update={"streaming": True, "stream_usage": True}), []

    async def reflect():
        await stage.release.wait()
        return await model.ainvoke("Reflect.")

    async def think(state):
        left.append(asyncio.create_task(reflect()))
        return says("Done.")

    stage.script("Later.")
    run = await stage.start(adopt(graph(think)))
    await run.get()
    stage.release.set()
    assert ((await left[0]).text, (await run.status()).usage.model_calls) == ("Later.", 0)


async def test_the_graph_is_not_changed_and_runs_as_before_beside_its_turn(stage):
    model, saver = own_kit.model(stage.server.url).model_copy(update={"stream_usage": True}), InMemorySaver()

    async def think(state):
        return says("|".join([chunk.text async for chunk in model.astream(state["messages"]) if chunk.text]))

    async def late(body):
        await stage.hang()
        return "In the turn."

    stage.script(late, "On its own.")
    native = graph(think, checkpointer=saver)
    run = await stage.start(adopt(native))
    await stage.started.wait()
    alone = await native.ainvoke({"messages": "Hello."}, {"configurable": {"thread_id": "own"}})
    stage.release.set()
    assert (alone["messages"][-1].text, await text(run)) == ("On| its| own.", "In the turn.")
    assert (native.checkpointer, list(saver.storage), (await run.status()).usage.model_calls) == (saver, ["own"], 1)


async def test_a_hundred_synchronous_nodes_call_models_at_once(stage):
    class Sum(TypedDict):
        count: int
        parts: Annotated[list[str], operator.add]

    model = own_kit.model(stage.server.url)
    builder = StateGraph(Sum).add_node("part", lambda number: {"parts": [model.invoke(str(number)).text]})
    builder.add_conditional_edges(START, lambda state: [Send("part", number) for number in range(state["count"])])
    stage.script(*[lambda body: text_of(body["messages"][0])] * 100)
    run = await stage.start(adopt(builder.compile(name="sum")), '{"count": 100}')
    assert json.loads(await text(run)) == {"count": 100, "parts": [str(number) for number in range(100)]}
    with pytest.raises(RunFailed, match="must be JSON for count, parts"):
        await (await stage.client.submit("s", "Add.")).get()


async def test_an_entrypoints_tasks_are_not_repeated_and_what_it_saves_lasts(stage):
    @task
    async def shout(word: str) -> str:
        stage.ran.append(word)
        return word.upper()

    @entrypoint()
    async def crier(words: str, *, previous: Any = None):
        shouted = await asyncio.gather(*map(shout, words.split()))
        return entrypoint.final(value=f"{previous} {shouted} {interrupt('More?')}", save=words)

    run = await stage.start(adopt(crier, name="crier"), "a b")
    await answer(run, text="no")
    assert (await text(run), stage.ran) == ("None ['A', 'B'] no", ["a", "b"])
    run = await stage.client.submit("s", "c", conversation_id=run.conversation_id)
    await answer(run, text="yes")
    assert await text(run) == "a b ['C'] yes"


async def test_typed_state_lasts_from_turn_to_turn_and_forks_at_its_point(stage):
    @dataclass
    class Visit:
        number: int

    class Visits(MessagesState):
        visits: Annotated[list[Visit], operator.add]

    def visit(state: Visits):
        return {"visits": [Visit(len(state["visits"]))], **says(str([each.number for each in state["visits"]]))}

    run = await stage.start(adopt(graph(visit, state=Visits)))
    assert await text(run) == "[]"
    later = await stage.client.submit("s", "More.", conversation_id=run.conversation_id)
    assert await text(later) == "[0]"
    assert await text(await stage.client.submit("s", "More.", conversation_id=run.conversation_id)) == "[0, 1]"
    assert await text(await run.fork(0)) == "[]"


async def test_a_model_as_the_state_and_a_channel_of_changes_last_through_pauses_and_turns(stage):
    def extended(known, writes):
        return [*known, *(word for write in writes for word in write)]

    class Notes(BaseModel):
        messages: Annotated[list, add_messages]
        words: Annotated[list, DeltaChannel(extended)] = []

    def note(state: Notes):
        return {"words": [state.messages[-1].text]}

    def recite(state: Notes):
        return says(interrupt("Joined by?").join(state.words))

    run = await stage.start(adopt(graph(note, recite, state=Notes)), "a")
    for word, recited in (("b", "a"), ("c", "a+b"), ("d", "a+b+c")):
        await answer(run, text="+")
        assert await text(run) == recited
        run = await stage.client.submit("s", word, conversation_id=run.conversation_id)


async def test_a_message_is_stored_once_however_many_checkpoints_hold_it(stage, monkeypatch):
    agent, journals = react(stage), []
    respond = agent.respond

    async def watched(turn):
        said = await respond(turn)
        journals.append(json.dumps([turn.steps[name] for name in turn.steps if name.startswith("graph.")]))
        return said

    monkeypatch.setattr(agent, "respond", watched)
    stage.script(*(calls(f"look {number}") for number in range(10)), "Done.")
    await (await stage.start(agent, "A long task.")).get()
    assert (journals[0].count("A long task."), journals[0].count("found 0")) == (0, 1)


async def test_what_cannot_be_durable_is_refused_with_the_way_out(stage):
    async def blocks(state):
        own_kit.model(stage.server.url).invoke("Hello.")

    with pytest.raises(ConfigurationError, match=r"pass what compile\(\) returns"):
        adopt(StateGraph(MessagesState))
    with pytest.raises(ConfigurationError, match=r"call interrupt\(\) in the node"):
        adopt(graph(blocks, interrupt_before=["blocks"]))
    own = type("Own", (StructuredTool,), {"__module__": __name__, "run": lambda self: None})
    with pytest.raises(ConfigurationError, match="override _run or _arun"):
        adopt(stage.native(tools=[own.from_function(coroutine=stage.tools[0])]))
    with pytest.raises(RunFailed, match=r"await model\.ainvoke"):
        await (await stage.start(adopt(graph(blocks)))).get()


APP = """
import asyncio, os
from pathlib import Path
from langgraph.graph import START, MessagesState, StateGraph
from orchestrations import App, SequentialOrchestration
from orchestrations.frameworks import adopt
from tests.frameworks.kits.langchain import model

def prepare(state):
    with open("ran", "a") as ran:
        ran.write("prepare")

async def write(state):
    poet = model(os.environ["OPENAI_BASE_URL"])
    draft = await poet.ainvoke(state["messages"])
    return dict(messages=await poet.ainvoke("Polish: " + draft.text))

graph = StateGraph(MessagesState).add_sequence([prepare, write]).add_edge(START, "prepare").compile(name="poet")
app = App("poems", [SequentialOrchestration([adopt(graph)], name="s")])
"""


async def test_a_kill_inside_a_node_repeats_only_the_call_in_flight(stage, fleet, redis_runtime):
    (fleet.folder / "app.py").write_text(APP)
    fleet.env |= {"OPENAI_BASE_URL": stage.server.url, "PYTHONPATH": str(Path(__file__).parents[2])}
    stage.script("Draft.", stage.hang, "Polished.")
    await fleet.start("coordinator", "app.py", ready=None)
    worker = await fleet.start("worker", "app.py")
    await fleet.processes[0].prints("is ready")
    run = await Client(await redis_runtime(), "poems").submit("s", "An ode.")
    await stage.started.wait()
    await worker.kill()
    await fleet.start("worker", "app.py")
    assert (await text(run), (fleet.folder / "ran").read_text()) == ("Polished.", "prepare")
    assert [text_of(body["messages"][0]) for body in stage.requests] == ["An ode.", *["Polish: Draft."] * 2]


async def test_a_reusing_fork_approves_nothing_that_a_node_would_do_itself(stage):
    paid = []

    def pay(state):
        request = {"action_requests": [{"name": "pay", "args": {}}]}
        review = {"review_configs": [{"allowed_decisions": ["approve", "reject"]}]}
        if interrupt(request | review)["decisions"][0]["type"] == "approve":
            paid.append(1)
        return {"messages": [AIMessage("Done.")]}

    run = await stage.start(adopt(graph(pay)))
    await run.answer((await asked(run))[0].id, approve=True)
    await run.get()
    [request] = await asked(await run.fork(0, reuse_tools=True))
    assert (request.tool, paid) == ("pay", [1])
