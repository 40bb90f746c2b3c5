import pytest
from pydantic import SecretStr

from orchestrations import (
    BooleanResult,
    FunctionGroupChatManager,
    GroupChatManager,
    GroupChatOrchestration,
    MessageResult,
    Model,
    ModelGroupChatManager,
    RoundRobinGroupChatManager,
    RunFailed,
    StringResult,
)
from orchestrations.testing import ScriptedModel, call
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

END = {"terminate": True, "reason": "Enough."}


def chat(manager, names="abc", **options):
    return GroupChatOrchestration([says(name) for name in names], manager=manager, **options)


async def test_a_second_run_starts_from_round_zero(host):
    client = await host(chat(RoundRobinGroupChatManager(max_rounds=4)))
    for _ in range(2):
        run = await client.submit("groupchat", "Talk.")
        assert (await run.get()).content == "a speaks"
        assert (await speakers(run), await stop_reason(run)) == (list("abca"), "max_rounds")


@pytest.mark.parametrize(
    ("options", "rounds", "reason"),
    [
        ({}, 30, "max_rounds"),
        ({"stop_phrase": "b speaks", "max_rounds": 2}, 2, "stop_phrase"),
        ({"termination_condition": lambda history: len(history) > 3}, 3, "termination_condition"),
    ],
)
async def test_each_end_has_its_stop_reason(host, options, rounds, reason):
    run, _ = await finish(host, chat(RoundRobinGroupChatManager(**options)), "Stop when b speaks.")
    assert (len(await speakers(run)), await stop_reason(run)) == (rounds, reason)


async def test_only_an_agents_own_turns_have_the_assistant_role(host):
    a = scripted("a", "One.", "Three.")
    await finish(host, GroupChatOrchestration([a, says("b")], manager=RoundRobinGroupChatManager(max_rounds=3)))
    seen = [(message.role, message.content) for message in a.model.requests[1].messages]
    assert seen == [("user", "The task."), ("assistant", "One."), ("user", "b: b speaks")]


class Chair(GroupChatManager):
    model: Model
    key: SecretStr
    called: list[str] = []  # noqa: RUF012

    async def should_request_user_input(self, chat_history):
        return BooleanResult(result=len(self.called) == 1, reason="Anything to add?")

    async def should_terminate(self, chat_history):
        return BooleanResult(result=len(self.called) == 2, reason=f"Heard {self.called}.")

    async def select_next_agent(self, chat_history, participant_descriptions):
        assert self.key.get_secret_value() == "secret"
        self.called.append((await self.team.consult(self.model, chat_history.messages)).content)
        return StringResult(result=self.called[-1], reason="Asked.")

    async def filter_results(self, chat_history):
        return MessageResult(result=chat_history[1], reason="The first is best.")


async def test_a_custom_manager_keeps_its_fields_per_run_and_gives_its_reasons(host):
    chair = Chair(model=ScriptedModel("c", "a"), key="secret")
    run = await (await host(chat(chair))).submit("groupchat", "Talk.")
    [request] = await answer_in_turn(run, {"text": "No."})
    status = await run.status()
    assert (request.prompt, (await run.get()).name, chair.called) == ("Anything to add?", "c", [])
    assert status.details == {"termination_reason": "Heard ['c', 'a'].", "filter_result_reason": "The first is best."}
    assert status.usage.model_calls == 2


async def test_the_managers_human_response_function_gets_the_history():
    chair = Chair(model=ScriptedModel("c", "a"), key="secret", human_response_function=lambda seen: f"Re {seen[-1]}")
    async with InProcessRuntime() as runtime:
        run = await chat(chair).invoke("Talk.", runtime)
        await run.get(timeout=60)
        assert (await run.transcript())[2].content == "Re c speaks"


async def test_the_limit_holds_for_a_manager_that_never_ends(host):
    class Endless(RoundRobinGroupChatManager):
        async def should_terminate(self, chat_history):
            return BooleanResult(result=False)

    run, _ = await finish(host, chat(Endless(max_rounds=2)))
    assert await speakers(run) == ["a", "b"]


async def test_a_person_speaks_after_each_reply_of_an_interactive_chat(host):
    team = chat(RoundRobinGroupChatManager(stop_phrase="STOP"), interactive=True)
    run = await (await host(team)).submit("groupchat", "Talk.")
    await answer_in_turn(run, {"text": "Go on."}, {"text": "STOP"})
    assert [each.content for each in await run.transcript()] == ["Talk.", "a speaks", "Go on.", "b speaks", "STOP"]
    assert (await run.get()).name == "b"


async def test_a_function_selects_and_a_stranger_fails_the_run(host):
    manager = FunctionGroupChatManager(lambda history, members: ["c", "a", "z"][len(history) - 1])
    run = await (await host(chat(manager))).submit("groupchat", "Talk.")
    with pytest.raises(RunFailed, match="chose 'z', but the members are"):
        await run.get()
    assert (await speakers(run))[0] == "c"


@pytest.mark.parametrize(
    "reply",
    [{"next_speaker": " **Senior Editor**.\n"}, '```json\n{"next_speaker": "senior_editor"}\n```', " Senior editor\n"],
)
async def test_a_dressed_up_name_costs_no_extra_call(host, reply):
    run, _ = await finish(host, chat(ModelGroupChatManager(ScriptedModel(reply, END)), ["editor", "senior editor"]))
    assert (await speakers(run), await stop_reason(run)) == (["senior editor"], "completed")


async def test_a_selector_that_names_two_is_asked_again_with_the_reason(host):
    model = ScriptedModel({"next_speaker": "a, b"}, {"next_speaker": "b"}, END)
    run, _ = await finish(host, chat(ModelGroupChatManager(model)))
    assert await speakers(run) == ["b"]
    assert "names several members" in model.requests[1].messages[-1].content


@pytest.mark.parametrize("choice", ["stranger", "a"])
async def test_a_hopeless_selector_is_passed_over_visibly_and_nobody_repeats(host, choice):
    manager = ModelGroupChatManager(ScriptedModel(default={"next_speaker": choice}), allow_repeat=False, max_rounds=4)
    run, _ = await finish(host, chat(manager, "ab"))
    assert await speakers(run) == list("abab")
    assert len(await events(run, "warning")) == (4 if choice == "stranger" else 2)


async def test_an_agent_selects_with_its_own_instructions_and_tools(host):
    def on_duty() -> str:
        return "c"

    replies = call("on_duty"), lambda request: {"next_speaker": request.messages[-1].content}
    chair = scripted("chair", *replies, END | {"final_message": "Agreed."}, instructions="Be fair.", tools=[on_duty])
    run, result = await finish(host, chat(ModelGroupChatManager(chair)))
    assert (await speakers(run), result.name, result.content) == (["c"], "chair", "Agreed.")
    assert "Be fair." in prompt_text(chair.model.requests[0])


async def test_any_name_can_be_selected(host):
    model = ScriptedModel(*({"next_speaker": name} for name in ODD_NAMES), END)
    run, _ = await finish(host, chat(ModelGroupChatManager(model), ODD_NAMES))
    assert await speakers(run) == ODD_NAMES


@pytest.mark.parametrize("fields", [{"max_rounds": 0}, {"max_round": 3}, {"stop_phrase": ""}])
def test_a_bad_setting_is_refused_by_name(fields):
    with pytest.raises(ConfigurationError, match=next(iter(fields))):
        RoundRobinGroupChatManager(**fields)
