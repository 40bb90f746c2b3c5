"""During a deploy, old code takes turns on state that new code wrote. It must not erase what it does not know."""

from collections import deque
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, Field, model_validator

from orchestrations import (
    App,
    Ask,
    Client,
    Finish,
    GroupChatOrchestration,
    Orchestration,
    RoundRobinGroupChatManager,
)
from orchestrations._unknown_fields import remember_unknown, with_unknown
from runtime_core import AgentId
from tests.runs.cast import Till, adds, asked, chain


class OldOrder(BaseModel):
    number: int


class NewOrder(OldOrder):
    refunded: bool = False


class Old(BaseModel):
    answers: int = 0
    orders: list[OldOrder] = []


class New(Old):
    refunded: bool = False
    orders: list[NewOrder] = []


class OldDesk(Orchestration):
    def initial_state(self):
        return Old()

    def on_start(self, state, team):
        raise NotImplementedError

    def on_answer(self, state, answer, team):
        state.answers += 1
        state.orders = [OldOrder(number=3), state.orders[1].model_copy(update={"number": 20})]
        return Ask("Again?")


class NewDesk(Orchestration):
    def initial_state(self):
        return New()

    def on_start(self, state, team):
        state.refunded, state.orders = True, [NewOrder(number=number, refunded=True) for number in (1, 2)]
        return Ask("Go on?")

    def on_answer(self, state, answer, team):
        return Finish(state)


async def take_turns(redis_runtime, versions):
    """The first version begins a run, and each of the others takes one answer. Returns the run."""
    client, run, answered = Client(await redis_runtime(), "test"), None, None
    for team in versions:
        await App("test", [team]).host(runtime := await redis_runtime())
        if run is None:
            run = await client.submit("s", "x")
        else:
            await run.answer(answered.request.id, text="Yes.")
        async for event in run.events(after=answered and answered.cursor):
            if event.request:
                answered = event
                break
        await runtime.close()
    return run


async def test_a_patterns_state_keeps_its_new_fields_on_the_objects_that_they_belong_to(redis_runtime):
    run = await take_turns(redis_runtime, [cls([adds("a")], name="s") for cls in (NewDesk, OldDesk, NewDesk)])
    orders = [{"number": 3, "refunded": False}, {"number": 20, "refunded": True}]
    assert await run.get() == {"answers": 1, "refunded": True, "orders": orders}


async def test_a_managers_new_field_outlives_a_turn_of_old_code(redis_runtime):
    seen = []

    class Remembering(RoundRobinGroupChatManager):
        refunded: bool = False

        async def should_terminate(self, chat_history):
            seen.append(self.refunded)
            self.refunded = True
            return await super().should_terminate(chat_history)

    managers = Remembering(), RoundRobinGroupChatManager(), Remembering()
    await take_turns(
        redis_runtime, [GroupChatOrchestration([adds("a")], each, interactive=True, name="s") for each in managers]
    )
    assert seen == [False, True]


async def test_a_runs_own_state_keeps_what_a_later_release_added(host, runtime):
    till = Till()
    client = await host(chain(till.clerk(), till.clerk(name="second")))
    run = await client.submit("s", "x", run_id="r")
    [request] = await asked(run)
    manager = AgentId("test", "~r")
    state = await runtime.agent_save_state(manager)
    state["later"], state["info"]["later"], state["frames"][""]["later"] = 1, 2, 3
    state["budget"] = {"turns": 9, "later": 4}
    await runtime.agent_load_state(manager, state)

    await run.answer(request.id, approve=True)
    async for event in run.events():
        if event.request and event.agent == "second":
            break

    state = await runtime.agent_save_state(manager)
    assert [part["later"] for part in (state, state["info"], state["frames"][""], state["budget"])] == [1, 2, 3, 4]
    assert (await runtime.store.document("retinue.run", "r")).body["info"]["later"] == 2


@dataclass(slots=True)
class Line:
    item: str


class Mixed(BaseModel):
    by_number: dict[int, OldOrder | None] = {}
    line: Line | None = None
    total: int = Field(0, validation_alias=AliasChoices("sum", "total"))


class Sorted(BaseModel):
    orders: Annotated[list[OldOrder], AfterValidator(lambda orders: sorted(orders, key=lambda each: each.number))]
    queue: deque[OldOrder]


class Migrating(BaseModel):
    total: int = 0

    @model_validator(mode="before")
    @classmethod
    def renamed(cls, data):
        return {"total": data["sum"]} if "sum" in data else data


@pytest.mark.parametrize(
    ("cls", "stored", "written"),
    [
        (Mixed, {"by_number": {"1": {"number": 1, "new": 1}}, "line": {"item": "a", "new": 2}, "total": 0}, None),
        (Mixed, {"sum": 5}, {"by_number": {}, "line": None, "total": 5}),
        (
            Sorted,
            {"orders": [{"number": 2, "refunded": True}, {"number": 1}], "queue": [{"number": 3, "new": 1}]},
            {"orders": [{"number": 1}, {"number": 2, "refunded": True}], "queue": [{"number": 3, "new": 1}]},
        ),
        (Migrating, {"sum": 5}, {"total": 5}),
    ],
)
def test_unknown_fields_are_kept_but_not_those_that_were_read_under_another_name(cls, stored, written):
    model = remember_unknown(cls.model_validate(stored), stored)
    assert with_unknown(model, model.model_dump(mode="json", warnings="error")) == (written or stored)
