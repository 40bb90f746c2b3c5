"""Teams as their users write them, slips included."""

import pytest

from orchestrations import (
    ConcurrentOrchestration,
    FunctionGroupChatManager,
    GroupChatManager,
    GroupChatOrchestration,
    HandoffOrchestration,
    MagenticOrchestration,
    ModelGroupChatManager,
    OrchestrationHandoffs,
    RoundRobinGroupChatManager,
    RunFailed,
    SequentialOrchestration,
    StandardMagenticManager,
    StringResult,
)
from orchestrations.testing import ScriptedModel, call
from runtime_core import ConfigurationError, InProcessRuntime
from tests.patterns.cast import events, finish, ledger, prompt_text, says, scripted, speakers, stop_reason

A, B = says("a"), says("b")


async def test_a_chat_manager_is_the_second_argument(host):
    run, _ = await finish(host, GroupChatOrchestration([A, B], RoundRobinGroupChatManager(max_rounds=1)))
    assert await speakers(run) == ["a"]


async def test_a_magentic_manager_is_the_second_argument(host):
    model = ScriptedModel("Facts.", "Plan.", ledger("b"), ledger(done=True), "Done.")
    _, result = await finish(host, MagenticOrchestration([A, B], StandardMagenticManager(model)))
    assert result.content == "Done."


@pytest.mark.parametrize(
    "routes",
    [
        lambda source, target: OrchestrationHandoffs().add(source, target),
        lambda source, target: {source: {target: "For bills."}},
        lambda source, target: {source: [target]},
        lambda source, target: {source.name: target.name},
    ],
)
async def test_routes_are_the_second_argument_with_agents_or_names_at_their_ends(host, routes):
    triage, billing = scripted("triage", call("transfer_to_billing")), says("billing")
    _, result = await finish(host, HandoffOrchestration([triage, billing], routes(triage, billing)))
    assert result.name == "billing"


@pytest.mark.parametrize("target", [B, SequentialOrchestration([A], name="b")])
async def test_autonomy_for_all_does_not_repeat_a_member_that_cannot_complete_the_task(host, target):
    team = HandoffOrchestration([scripted("triage", call("transfer_to_b")), target], autonomous=True)
    run, _ = await finish(host, team)
    assert (await speakers(run), await stop_reason(run)) == (["triage", "b"], "completed")


@pytest.mark.parametrize("choice", [B, " b\n"])
async def test_a_function_selects_an_agent_or_a_padded_name(host, choice):
    manager = FunctionGroupChatManager(lambda history, members: choice, max_rounds=1)
    assert (await finish(host, GroupChatOrchestration([A, B], manager)))[1].name == "b"


async def test_dressed_up_names_that_differ_only_by_case_or_punctuation_are_told_apart(host):
    names = ["Editor", "editor", "C", "C#"]
    model = ScriptedModel("**editor**", "Editor.", "`C#`", "C.")
    team = GroupChatOrchestration(map(says, names), ModelGroupChatManager(model, max_rounds=4))
    assert await speakers((await finish(host, team))[0]) == ["editor", "Editor", "C#", "C"]


async def test_a_model_can_end_a_chat_whose_speakers_a_subclass_selects(host):
    class Fixed(ModelGroupChatManager):
        def select_next_agent(self, chat_history, participant_descriptions):
            return StringResult(result="b")

    manager = Fixed(ScriptedModel({"next_speaker": "a"}, {"terminate": True}))
    run, _ = await finish(host, GroupChatOrchestration([A, B], manager))
    assert (await speakers(run), await stop_reason(run)) == (["b"], "completed")


async def test_a_hook_that_returns_the_wrong_type_is_named(host):
    class Bare(GroupChatManager):
        async def select_next_agent(self, chat_history, participant_descriptions):
            return "a"

    with pytest.raises(RunFailed, match="select_next_agent must return a StringResult, not 'a'"):
        await finish(host, GroupChatOrchestration([A], Bare()))


async def test_state_in_a_private_attribute_is_not_lost_silently(host):
    class Counting(GroupChatManager):
        _count: int = 0

        async def select_next_agent(self, chat_history, participant_descriptions):
            self._count += 1
            return StringResult(result="a")

    run, _ = await finish(host, GroupChatOrchestration([A], Counting(max_rounds=1)))
    [warning] = await events(run, "warning")
    assert "Counting._count is private" in warning.text


async def test_an_empty_final_answer_gives_way_to_the_last_reply(host):
    model = ScriptedModel("Facts.", "Plan.", ledger("a"), ledger(done=True), " ")
    run, result = await finish(host, MagenticOrchestration([A], StandardMagenticManager(model)))
    assert (result.content, len(await events(run, "warning"))) == ("a speaks", 1)


async def test_a_filter_may_pick_a_single_message(host):
    last = scripted("last", "Seen.")
    await finish(host, SequentialOrchestration([A, last], context=lambda history: history[0]))
    assert [each.content for each in last.model.requests[0].messages] == ["The task."]


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: SequentialOrchestration(A), "are a list"),
        (lambda: SequentialOrchestration([A], deadline=30.0), "deadline is a Deadline"),
        (lambda: SequentialOrchestration([A], budget=1000), "budget is a Budget"),
        (lambda: SequentialOrchestration([A], review=True), "a member or its name, not True"),
        (lambda: SequentialOrchestration([A], agent_response_callback=[]), "agent_response_callback is a function"),
        (lambda: SequentialOrchestration([SequentialOrchestration([A])]), "another name="),
        (lambda: ConcurrentOrchestration([A], aggregator=ScriptedModel()), "aggregator is a function, an agent"),
        (lambda: ConcurrentOrchestration([A], aggregator=says("a")), "called 'a'"),
        (lambda: HandoffOrchestration([A, B], [("a", "b")]), "handoffs is an OrchestrationHandoffs"),
        (lambda: HandoffOrchestration([A], termination_condition="DONE"), "termination_condition is a function"),
    ],
)
def test_a_slip_is_refused_when_the_team_is_built(build, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        build()


def magentic(members, **options):
    model = ScriptedModel(default=lambda request: ledger(members[0].name) if request.output_type else "a speaks")
    return MagenticOrchestration(members, StandardMagenticManager(model, max_round_count=1), **options)


def chat(members, **options):
    return GroupChatOrchestration(members, RoundRobinGroupChatManager(max_rounds=1), **options)


PATTERNS = SequentialOrchestration, ConcurrentOrchestration, HandoffOrchestration, chat, magentic


@pytest.mark.parametrize("outer", PATTERNS)
@pytest.mark.parametrize("inner", PATTERNS)
async def test_every_pattern_nests_in_every_other_and_hears_a_follow_up(outer, inner):
    member = scripted("a", default="a speaks")
    team = outer([inner([member], name="Team")], name="team")
    async with InProcessRuntime() as runtime:
        for task in "First.", "Second.":
            assert "a speaks" in str(await (await team.invoke(task, runtime, conversation_id="c")).get(timeout=120))
    assert all(text in prompt_text(member.model.requests[1]) for text in ("First.", "a speaks", "Second."))
