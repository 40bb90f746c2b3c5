from orchestrations import (
    App,
    ChatAgent,
    Client,
    FunctionAgent,
    GroupChatOrchestration,
    MagenticOrchestration,
    ModelGroupChatManager,
    SequentialOrchestration,
    StandardMagenticManager,
)
from orchestrations.testing import ScriptedModel
from tests.support.waiting import eventually, next_event


async def reply(terminal, prompt, line):
    await eventually(lambda: terminal.output.endswith(prompt), timeout=120)
    terminal.type(line + "\n")


async def test_a_person_revises_and_approves_a_plan_and_sees_each_ledger_once(redis_runtime, fleet):
    going = {"is_request_satisfied": False, "is_in_loop": False, "is_progress_being_made": True}
    going |= {"next_speaker": "analyst", "instruction_or_question": "Check the deploys."}
    ledgers = going, going | {"is_request_satisfied": True}
    model = ScriptedModel("Facts.", "First plan.", "New facts.", "Second plan.", *ledgers, "Roll back.")
    analyst = FunctionAgent("analyst", lambda messages: "One at noon.")
    team = MagenticOrchestration([analyst], name="probe", manager=StandardMagenticManager(model), plan_review=True)
    await App("a", [team]).host(await redis_runtime())

    terminal = fleet.terminal("submit", "probe", "Why?")
    await reply(terminal, "[n]o:", "n")
    await reply(terminal, "What should change?", "Be brief.")
    await reply(terminal, "[n]o:", "y")
    assert await terminal.wait() == 0
    for text in ("First plan.", "Second plan.", "Next: analyst.", "Check the deploys.", "task is done.", "Roll back."):
        assert terminal.output.count(text) == 1, text


async def test_answer_prompts_with_the_reply_under_review(redis_runtime, fleet):
    runtime, writer = await redis_runtime(), FunctionAgent("writer", lambda messages: f"For: {messages[-1].content}")
    await App("a", [SequentialOrchestration([writer], name="write", review=[writer])]).host(runtime)
    run = await Client(runtime, "a").submit("write", "A letter.", human_response_function=lambda request: True)
    await next_event(run, "request")

    terminal = fleet.terminal("answer", run.run_id)
    await reply(terminal, "[n]o:", "n")
    await reply(terminal, "What should change?", "Shorter.")
    assert await terminal.wait() == 0 and "For: A letter." in terminal.output
    assert (await run.get()).content == "For: Shorter."


async def test_delete_asks_only_about_what_exists_and_takes_only_yes(desk, fleet):
    await (await desk.client.submit("say", "Hi.", run_id="r")).get()
    assert await fleet.terminal("delete", "absent").wait() == 6
    for line, code, left in (("", 1, 1), ("y", 0, 0)):
        terminal = fleet.terminal("delete", "r")
        await reply(terminal, "'r' and its run for good? [y/N]", line)
        assert (await terminal.wait(), len((await desk.client.runs()).items)) == (code, left)


async def test_a_group_chat_shows_its_managers_choices_and_warnings(redis_runtime, retinue):
    members = [ChatAgent(name, model=ScriptedModel(default=f"I am {name}.")) for name in ("writer", "critic")]
    manager = ModelGroupChatManager(
        ScriptedModel({"next_speaker": "critic", "reason": "Wary."}, default="A stranger."), max_rounds=2
    )
    await App("a", [GroupChatOrchestration(members, name="chat", manager=manager)]).host(await redis_runtime())
    out = (await retinue("submit", "chat", "A slogan.")).out
    places = [
        out.index(text) for text in ("Next: critic. Wary.", "I am critic.", "Warning:", "Next: writer.", "I am writer.")
    ]
    assert places == sorted(places)
