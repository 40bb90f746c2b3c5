"""A run claims nothing that did not happen, loses nothing without a word, and never hangs."""

import threading
import warnings

import pytest
from pydantic import BaseModel, Field, PrivateAttr

from orchestrations import (
    Answer,
    App,
    Ask,
    Budget,
    ChatAgent,
    ChatMessage,
    Deadline,
    Finish,
    FunctionAgent,
    GroupChatOrchestration,
    HandoffOrchestration,
    MessageResult,
    Orchestration,
    RoundRobinGroupChatManager,
    RunFailed,
    Speak,
    SpeakAll,
    tool,
)
from orchestrations.testing import ScriptedModel, call
from runtime_core import ConfigurationError, InProcessRuntime
from tests.runs.cast import Nothing, adds, chain, start, text

CLAIM = "You are refunded."


@tool(requires_approval=True)
def refund(order: int) -> str:
    if order == 13:
        raise ConnectionError("The bank is closed.")
    return "Paid."


@pytest.mark.parametrize("signal", ["complete_task", "transfer_to_other"])
@pytest.mark.parametrize(
    ("order", "answer"),
    [(17, False), (13, True), ("mine", True), (17, Answer(approve=True, arguments={"order": 18}))],
    ids=["denied", "raised", "bad arguments", "edited"],
)
async def test_a_signal_beside_a_call_that_went_wrong_does_not_count(host, signal, order, answer):
    model = ScriptedModel([CLAIM, call("refund", order=order), call(signal)], "It went otherwise.")
    team = HandoffOrchestration([ChatAgent("clerk", model=model, tools=[refund]), adds("other")], name="s")
    run = await start(host, team, human_response_function=lambda request: answer)
    assert await text(run) == "It went otherwise."
    assert model.requests[1].messages[-1].content.startswith("Not done")
    assert CLAIM not in [message.content for message in await run.transcript()]


@pytest.mark.parametrize(("last", "result"), [(call("complete_task", task_summary="Denied."), "Denied."), ("", "")])
async def test_a_claim_beside_a_denied_call_is_not_the_answer_of_a_turn_that_says_no_more(host, last, result):
    clerk = ChatAgent("clerk", model=ScriptedModel([CLAIM, call("refund", order=17)], last), tools=[refund])
    team = HandoffOrchestration([clerk], name="s") if result else chain(clerk)
    assert await text(await start(host, team, human_response_function=lambda request: False)) == result


async def test_a_remark_that_stands_as_the_turns_message_is_streamed_once():
    clerk = ChatAgent("clerk", model=ScriptedModel([CLAIM, call("refund", order=17)], ""), tools=[refund])
    chunks = []
    team = chain(
        clerk,
        human_response_function=lambda request: True,
        streaming_agent_response_callback=lambda chunk, final: chunks.append(chunk.content),
    )
    async with InProcessRuntime() as runtime:
        assert await text(await team.invoke("x", runtime)) == CLAIM
    assert "".join(chunks) == CLAIM


async def test_a_signal_beside_a_call_that_worked_costs_no_further_call(host):
    model = ScriptedModel([CLAIM, call("refund", order=17), call("complete_task")])
    team = HandoffOrchestration([ChatAgent("clerk", model=model, tools=[refund])], name="s")
    assert await text(await start(host, team, human_response_function=lambda request: True)) == CLAIM


class Quote(BaseModel):
    price: float


@pytest.mark.parametrize(
    ("said", "calls"), [("About forty.", 2), ('{"price": "cheap"}', 2), ("", 2), ('```json\n{"price": 40}\n```', 1)]
)
async def test_complete_task_does_not_skip_the_output_type(host, said, calls):
    model = ScriptedModel([said, call("complete_task")], Quote(price=40))
    run = await start(host, HandoffOrchestration([ChatAgent("sales", model=model, output_type=Quote)], name="s"))
    assert (await text(run), len(model.requests)) == ('{"price":40.0}', calls)


async def test_an_answer_that_never_fits_fails_the_run_and_a_transfer_needs_none(host):
    stubborn = ScriptedModel(*[["Forty.", call("complete_task")]] * 3, Quote(price=40))
    front = ChatAgent("front", model=ScriptedModel(["Over to sales.", call("transfer_to_sales")]), output_type=Quote)
    run = await start(
        host, HandoffOrchestration([front, ChatAgent("sales", model=stubborn, output_type=Quote)], name="s")
    )
    with pytest.raises(RunFailed, match="does not fit Quote"):
        await run.get(timeout=60)
    assert await text(await run.retry()) == '{"price":40.0}'


class Vote(Orchestration):
    def initial_state(self):
        return Nothing()

    def on_start(self, state, team):
        return SpeakAll(["a", "b", "a", "a"])

    def on_replies(self, state, replies, team):
        return Finish(replies)


@pytest.mark.parametrize("nested", [False, True])
async def test_a_member_that_is_named_three_times_speaks_three_times_at_once(host, nested):
    together = threading.Barrier(3, timeout=60)
    voter = FunctionAgent("voter" if nested else "a", lambda messages: str(together.wait()))
    run = await start(host, Vote([chain(voter, name="a") if nested else voter, adds("b")], name="s"))
    replies = await run.get(timeout=60)
    assert [reply.name for reply in replies] == ["a", "b", "a", "a"]
    assert sorted(reply.content for reply in replies) == ["0", "1", "2", "x+b"]


def test_a_misspelt_field_gives_a_warning_but_stored_data_does_not():
    with pytest.warns(UserWarning, match="ChatMessage ignores text: its fields are role, content") as caught:
        ChatMessage(text="hi")
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="Deadline ignores defualt"):
        Deadline(seconds=1, defualt=Answer(approve=True))
    with warnings.catch_warnings(action="error"):
        assert ChatMessage.model_validate({"content": "hi", "later": 1}) == ChatMessage(content="hi")


class Notes:
    def __init__(self):
        self.tasks = []


async def test_what_a_manager_cannot_save_is_not_shared_among_runs(host):
    class Noting(RoundRobinGroupChatManager):
        notes: Notes = Notes()
        made: Notes = Field(default_factory=Notes)
        shared: list = Field(default_factory=list, exclude=True)
        _seen: list = PrivateAttr(default_factory=list)

        async def filter_results(self, chat_history):
            places = self.notes.tasks, self.made.tasks, self._seen
            for tasks in (*places, self.shared):
                tasks.append(chat_history[0].content)
            return MessageResult(result=ChatMessage(content=" ".join(task for tasks in places for task in tasks)))

    manager = Noting(max_rounds=1)
    with pytest.warns(UserWarning, match="has no JSON form") as caught:
        client = await host(GroupChatOrchestration([adds("a")], manager, name="s"))
    assert [str(each.message).split()[0] for each in caught] == ["Noting.notes", "Noting.made"]
    assert [await text(await client.submit("s", task)) for task in "xy"] == ["x x x", "y y y"]
    assert manager.shared == ["x", "y"]


class Named(BaseModel):
    name: str = ""


class Careless(Orchestration):
    def initial_state(self):
        return Named()

    def on_start(self, state, team):
        state.name = None
        return Speak("a")


async def test_a_state_that_could_not_be_read_back_fails_the_run(host):
    run = await start(host, Careless([adds("a")], name="s"))
    with pytest.raises(RunFailed, match="on_start of 's' left a state that does not fit Named: name"):
        await run.get(timeout=60)


class Asking(Careless):
    def on_start(self, state, team):
        return Ask("When?")


async def test_a_time_that_no_timer_can_hold_is_refused_or_fails_the_run(host):
    budget, deadline = Budget(time=1e300), Deadline(seconds=1e300)
    client = await host(chain(a := adds("a"), budget=budget), Asking([a], name="asking", deadline=deadline))
    with pytest.raises(ConfigurationError, match=r"budget\.time"):
        await client.submit("s", "x", budget=budget)
    for team in ("s", "asking"):
        with pytest.raises(RunFailed, match=r"not 1e\+300"):
            await (await client.submit(team, "x")).get(timeout=60)
    with pytest.raises(ConfigurationError, match="None for ever"):
        App("test", retention=float("inf"))
