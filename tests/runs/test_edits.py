"""An approval with arguments that do not fit the tool is not used up."""

from datetime import date

import pytest

from orchestrations import Answer, ChatAgent, Deadline, InvalidAnswer, tool
from orchestrations.testing import ScriptedModel, call
from tests.runs.cast import asked, chain, echo, start, text
from tests.support.waiting import next_event


def cashier(paid, **options):
    @tool(requires_approval=True, **options)
    def pay(amount: float, day: date | None = None, urgent: bool = False) -> str:
        paid.append((amount, day, urgent))
        return "Paid."

    return chain(ChatAgent("cashier", model=ScriptedModel(call("pay", amount=50), echo), tools=[pay]))


async def test_an_edit_that_does_not_fit_is_refused_and_the_request_stays_open(host):
    run = await start(host, cashier(paid := []))
    [request] = await asked(run)
    for arguments, named in [({"amount": "20,50"}, "amount"), ({"amount": 20, "urgnt": True}, "urgnt"), ({}, "amount")]:
        with pytest.raises(InvalidAnswer, match=named):
            await run.answer(request.id, approve=True, arguments=arguments)
    assert await asked(run) == [request]
    await run.answer(request.id, approve=True, arguments={"amount": "20.50", "urgent": "true"})
    await run.get(timeout=60)
    assert paid == [(20.5, None, True)]


async def test_an_edit_that_only_the_tools_own_code_refuses_is_asked_for_again(host):
    run = await start(host, cashier(paid := []))
    first = await next_event(run, "request")
    await run.answer(first.request.id, approve=True, arguments={"amount": 20, "day": "31.02.2027"})
    again = (await next_event(run, "request", after=first.cursor)).request
    assert "do not fit" in again.prompt and "day" in again.prompt
    assert (again.arguments, paid) == ({"amount": 50}, [])
    await run.answer(again.id, approve=True, arguments={"amount": 20, "day": "2027-02-28"})
    await run.get(timeout=60)
    assert paid == [(20, date(2027, 2, 28), False)]


async def test_a_deadlines_default_that_does_not_fit_does_not_ask_for_ever(host):
    deadline = Deadline(seconds=0.01, default=Answer(approve=True, arguments={"amount": "lots"}))
    run = await start(host, cashier(paid := [], deadline=deadline))
    assert ((await text(run)).startswith("Error: the arguments do not fit"), paid) == (True, [])
