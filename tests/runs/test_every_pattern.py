"""Retry, fork, budgets, review and follow-ups on the patterns with managers and routes, alone and nested."""

import pytest

from orchestrations import (
    Budget,
    ChatAgent,
    GroupChatOrchestration,
    HandoffOrchestration,
    MagenticOrchestration,
    ModelError,
    RoundRobinGroupChatManager,
    RunCancelled,
    RunFailed,
    StandardMagenticManager,
)
from orchestrations.testing import ScriptedModel, call
from tests.patterns.cast import ledger
from tests.runs.cast import Hang, chain, panel, start, text


class Cast:
    """In each pattern `a` speaks and then `b`. Replies depend on the request alone, and one call can fail."""

    def __init__(self, pattern, nested, **options):
        self.calls, self.failing, self.hang = [], None, None
        a = ChatAgent("a", model=self._model("a", lambda request: call("transfer_to_b") if request.tools else "A."))
        members = [a, ChatAgent("b", model=self._model("b", lambda request: "B."))]
        self.team = {
            "handoff": lambda: HandoffOrchestration(members, return_to="first", **options),
            "chat": lambda: GroupChatOrchestration(members, RoundRobinGroupChatManager(max_rounds=2), **options),
            "magentic": lambda: MagenticOrchestration(
                members, StandardMagenticManager(self._model("lead", self._lead)), **options
            ),
        }[pattern]()
        if nested:
            self.team = chain(panel(self.team, name="middle"))

    def _model(self, name, reply):
        async def counted(request):
            if len(self.calls) == self.failing:
                self.failing = None
                if self.hang:
                    await self.hang(request)
                raise ModelError("401")
            self.calls.append(name)
            return reply(request)

        return ScriptedModel(default=counted)

    def _lead(self, request):
        if "Judge where" not in request.messages[-1].content:
            return "Led."
        last = request.messages[-2].content
        return ledger(done=True) if last.endswith("B.") else ledger("b" if last.endswith("A.") else "a")


pytestmark = [
    pytest.mark.parametrize("pattern", ["handoff", "chat", "magentic"]),
    pytest.mark.parametrize("nested", [False, True], ids=["alone", "nested"]),
]


async def said(run):
    return [(message.name, message.content) for message in await run.transcript(nested=True)]


async def test_a_retry_after_any_failed_call_or_spent_budget_repeats_nothing(host, pattern, nested):
    cast = Cast(pattern, nested)
    client = await host(cast.team)
    whole = await client.submit(cast.team.name, "x")
    result, calls = await text(whole), cast.calls
    for failing, budget in [*((n, None) for n in range(len(calls))), (None, Budget(turns=1)), (None, Budget(tokens=1))]:
        cast.calls, cast.failing = [], failing
        run = await client.submit(cast.team.name, "x", budget=budget)
        with pytest.raises(RunFailed):
            await run.get(timeout=60)
        retry = await run.retry(budget=Budget())
        assert (await text(retry), cast.calls, await said(retry)) == (result, calls, await said(whole))
        assert (await retry.status()).usage == (await whole.status()).usage


async def test_a_reviewed_run_can_be_forked_at_every_turn_and_followed_up(host, pattern, nested):
    cast, answers = Cast(pattern, nested, review=["b"]), ["Again."]
    run = await start(host, cast.team, human_response_function=lambda request: answers.pop() if answers else True)
    result = await text(run)
    assert (await run.status()).turns == 3
    for turn in range(4):
        fork = await run.fork(turn)
        assert (await text(fork), await said(fork)) == (result, await said(run))
    cast.calls = []
    follow_up = await run.fork(message="y")
    assert await text(follow_up) == result
    assert [name for name in cast.calls if name != "lead"] == ["a", "b"]


async def test_a_cancel_stops_any_call_and_the_conversation_goes_on(host, pattern, nested):
    cast = Cast(pattern, nested)
    client = await host(cast.team)
    result = await text(await client.submit(cast.team.name, "x"))
    for hanging in range(len(cast.calls)):
        cast.calls, cast.failing, cast.hang = [], hanging, Hang()
        run = await client.submit(cast.team.name, "x")
        await cast.hang.started.wait()
        await run.cancel()
        await cast.hang.stopped.wait()
        with pytest.raises(RunCancelled):
            await run.get(timeout=60)
        assert len(cast.calls) == hanging
        assert await text(await client.submit(cast.team.name, "y", conversation_id=run.conversation_id)) == result
