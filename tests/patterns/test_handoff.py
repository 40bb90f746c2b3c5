import pytest

from orchestrations import ChatMessage, HandoffOrchestration, OrchestrationHandoffs, RunFailed, ToolCall
from orchestrations.testing import call
from runtime_core import ConfigurationError, InProcessRuntime
from tests.patterns.cast import (
    ODD_NAMES,
    answer_in_turn,
    events,
    finish,
    prompt_text,
    says,
    scripted,
    speakers,
    stop_reason,
)


def look_up(order: str) -> str:
    return f"{order} was shipped"


async def test_the_first_of_two_transfers_wins_and_the_other_target_stays_reachable(host):
    a = scripted("a", [call("transfer_to_b"), call("transfer_to_c")], call("transfer_to_c"))
    team = HandoffOrchestration([a, scripted("b", call("transfer_to_a")), scripted("c", "C.")], history_filter="none")
    run, result = await finish(host, team)
    assert (result.name, result.content) == ("c", "C.")
    assert [event.data["target"] for event in await events(run, "handoff")] == ["b", "a", "c"]
    assert ["transfer_to_c" in event.text for event in await events(run, "warning")] == [True]


@pytest.mark.parametrize("order", [1, -1])
async def test_a_tool_beside_a_transfer_runs_once_and_no_model_call_follows(host, order):
    ran = []
    a = scripted("a", [call("note"), call("transfer_to_b")][::order], tools=[_note(ran)])
    _, result = await finish(host, HandoffOrchestration([a, scripted("b", "B.")]))
    assert (ran, result.name, len(a.model.requests)) == ([1], "b", 1)


def _note(ran):
    def note() -> str:
        ran.append(1)
        return "Noted."

    return note


async def test_endless_handing_back_and_forth_ends_by_default(host):
    a, b = scripted("a", default=call("transfer_to_b")), scripted("b", default=call("transfer_to_a"))
    run, _ = await finish(host, HandoffOrchestration([a, b]))
    assert (await stop_reason(run), len(await events(run, "handoff"))) == ("max_handoffs", 25)


async def test_a_transfer_without_a_route_gets_the_list_of_tools_and_bounded_tries(host):
    a = scripted("a", default=call("transfer_to_c"), max_tool_rounds=2)
    team = HandoffOrchestration([a, says("b"), says("c")], handoffs=OrchestrationHandoffs().add("a", "b"))
    with pytest.raises(RunFailed, match="a failed"):
        await finish(host, team)
    assert "transfer_to_b, complete_task" in a.model.requests[1].messages[-1].content


@pytest.mark.parametrize(("return_to", "expected"), [("previous", "b"), ("first", "a")])
async def test_a_persons_reply_goes_to_the_one_who_asked_or_to_the_first(host, return_to, expected):
    done = ["Done.", call("complete_task")]
    members = [scripted("a", call("transfer_to_b"), done), scripted("b", "Which order?", done)]
    client = await host(HandoffOrchestration(members, interactive=True, return_to=return_to))
    run = await client.submit("handoff", "Help.")
    [request] = await answer_in_turn(run, {"text": "17"})
    assert (request.kind, request.agent, request.prompt) == ("input", "b", "Which order?")
    assert (await run.get()).name == expected


async def test_a_follow_up_goes_to_whoever_spoke_last(host):
    team = HandoffOrchestration([scripted("a", call("transfer_to_b")), scripted("b", "One.", "Two.")])
    client = await host(team)
    first = await client.submit("handoff", "Help.")
    await first.get()
    second = await client.submit("handoff", "More.", conversation_id=first.conversation_id)
    assert (await second.get()).content == "Two."


async def test_the_result_is_the_answer_and_the_summary_is_apart(host):
    a = scripted("a", call("transfer_to_b"), call("complete_task", task_summary="Poem written."))
    run, result = await finish(host, HandoffOrchestration([a, scripted("b", ["A long poem.", call("transfer_to_a")])]))
    assert (result.name, result.content, result.tool_calls) == ("b", "A long poem.", ())
    assert (await run.status()).details == {"summary": "Poem written."}


async def test_routes_describe_the_tools_and_only_the_target_hears_the_reason(host):
    a = scripted("a", call("transfer_to_b", reason="Order 17."), instructions="Sort.")
    b = scripted("b", ToolCall(id="", name="transfer_to_c", arguments="{"))
    c = scripted("c", "C.", description="Sees to it.")
    routes = OrchestrationHandoffs().add(a, b, "For refunds.").add_many([a, b], c)
    await finish(host, HandoffOrchestration([c, b, a], handoffs=routes, start=a, handoff_instructions="Pass it on."))
    asked = a.model.requests[0]
    assert [tool.description for tool in asked.tools][:2] == ["For refunds.", "Hand over to c. Sees to it."]
    assert (asked.messages[0].content, a.instructions) == ("Sort.\n\nPass it on.", "Sort.")
    assert ["Order 17." in prompt_text(each.model.requests[0]) for each in (b, c)] == [True, False]


@pytest.mark.parametrize(
    ("history_filter", "seen"), [("none", [True, True]), ("handoffs", [True, False]), ("tools", [False, False])]
)
async def test_the_history_filter_hides_calls_with_their_results(host, history_filter, seen):
    a, b = scripted("a", call("look_up", order="17"), call("transfer_to_b"), tools=[look_up]), scripted("b", "B.")
    await finish(host, HandoffOrchestration([a, b], history_filter=history_filter))
    text = "\n".join(message.content for message in b.model.requests[0].messages[1:])
    assert ["was shipped" in text, "transfer_to_b" in text] == seen


async def test_a_member_that_gets_the_conversation_back_has_something_to_answer(host):
    a = scripted("a", ["One moment.", call("transfer_to_b")], "A.")
    await finish(host, HandoffOrchestration([a, scripted("b", call("transfer_to_a"))]))
    assert a.model.requests[1].messages[-1].role == "user"


async def test_autonomous_members_go_on_with_their_own_prompts_and_limits(host):
    a, b = scripted("a", "A1.", call("transfer_to_b")), scripted("b", default="More.")
    team = HandoffOrchestration([a, b], autonomous=True, autonomous_turns={"b": 3}, autonomous_prompt={"b": "Dig."})
    run, _ = await finish(host, team)
    assert (await speakers(run), await stop_reason(run)) == (list("aabbb"), "autonomous_turns")
    assert b.model.requests[-1].messages[-1].content == "Dig."


async def test_a_termination_condition_ends_it_without_asking(host):
    team = HandoffOrchestration(
        [scripted("a", "Goodbye.")], interactive=True, termination_condition=lambda seen: "bye" in seen[-1].content
    )
    run, _ = await finish(host, team)
    assert await stop_reason(run) == "termination_condition"


@pytest.mark.parametrize("person", [lambda: ChatMessage(content="17"), lambda request: "17"])
async def test_a_human_response_function_makes_it_interactive(person):
    a = scripted("a", "Which?", lambda request: [f"Got {request.messages[-1].content}.", call("complete_task")])
    async with InProcessRuntime() as runtime:
        run = await HandoffOrchestration([a], human_response_function=person).invoke("Help.", runtime)
        assert (await run.get()).content == "Got 17."


async def test_any_name_can_be_handed_to(host):
    def pass_on(request):
        return call(request.tools[0].name) if len(request.tools) > 1 else "End."

    routes = OrchestrationHandoffs()
    for index, target in enumerate(ODD_NAMES[1:]):
        routes.add(ODD_NAMES[index], target)
    run, _ = await finish(host, HandoffOrchestration([scripted(name, pass_on) for name in ODD_NAMES], handoffs=routes))
    assert await speakers(run) == ODD_NAMES


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"handoffs": OrchestrationHandoffs().add("a", "z")}, "route from 'a' names 'z'"),
        ({"handoffs": OrchestrationHandoffs().add("z", "a")}, "route names 'z'"),
        ({"handoffs": OrchestrationHandoffs().add_many("a", ["a", "b"])}, "'a' has a route to itself"),
        ({"start": "z"}, "start names 'z'"),
        ({"autonomous_turns": {"z": 1}}, "autonomous_turns names 'z'"),
        ({"history_filter": "all"}, "history_filter is one of"),
        ({"max_handoffs": 0}, "max_handoffs is a whole number"),
    ],
)
def test_what_cannot_work_is_refused_when_built(options, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        HandoffOrchestration([says("a"), says("b")], **options)


def test_an_agents_own_tool_cannot_shadow_a_signal():
    def complete_task() -> str:
        return ""

    with pytest.raises(ConfigurationError, match="'a' has a tool called 'complete_task'"):
        HandoffOrchestration([scripted("a", tools=[complete_task])])


async def test_a_follow_up_goes_to_the_author_of_a_summary_that_was_the_only_answer(host):
    refunds = scripted("refunds", call("complete_task", task_summary="Refunded."), "By Friday.")
    client = await host(HandoffOrchestration([scripted("triage", call("transfer_to_refunds")), refunds]))
    for task, answer in ("It broke.", "Refunded."), ("By when?", "By Friday."):
        assert (await (await client.submit("handoff", task, conversation_id="c")).get()).content == answer
    assert "Refunded." in prompt_text(refunds.model.requests[1])
