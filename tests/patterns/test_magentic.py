import json

import pytest

from orchestrations import (
    ChatMessage,
    MagenticManagerBase,
    MagenticOrchestration,
    ModelError,
    ProgressLedger,
    ProgressLedgerItem,
    RunFailed,
    StandardMagenticManager,
)
from orchestrations.testing import ScriptedModel
from tests.patterns.cast import (
    ODD_NAMES,
    answer_in_turn,
    events,
    finish,
    ledger,
    prompt_text,
    says,
    scripted,
    speakers,
    stop_reason,
)

OPENING = "Facts one.", "Plan one."
REPLAN = "Facts two.", "Plan two."
ENDING = ledger(done=True), "The answer."
STUCK = ledger("a", progress=False)


def magentic(model, members=None, *, plan_review=False, interactive=False, **fields):
    manager = StandardMagenticManager(model, **fields)
    members = members or [says("a"), says("b")]
    return MagenticOrchestration(members, manager=manager, plan_review=plan_review, interactive=interactive)


async def test_each_reply_appears_once_and_an_instruction_reaches_only_its_addressee(host):
    a, b = scripted("a", "Reply 1.", "Reply 3."), scripted("b", "Reply 2.")
    model = ScriptedModel(*OPENING, ledger("a", "Dig."), ledger("b", "Check."), ledger("a", "Write."), *ENDING)
    run, result = await finish(host, magentic(model, [a, b]))
    assert (result.content, await stop_reason(run)) == ("The answer.", "completed")
    last = prompt_text(model.requests[-1])
    assert [last.count(text) for text in ("The task.", "Plan one.", "Reply 1.", "Reply 2.", "Reply 3.")] == [1] * 5
    seen = prompt_text(a.model.requests[1])
    assert [seen.count(text) for text in ("Plan one.", "Reply 1.", "Reply 2.", "Dig.", "Check.")] == [1, 1, 1, 1, 0]
    assert [event.text for event in await events(run, "progress_ledger")] == ["Dig.", "Check.", "Write.", ""]


async def test_a_fenced_ledger_costs_no_extra_call(host):
    model = ScriptedModel(*OPENING, f"Here:\n```json\n{json.dumps(ledger('b'))}\n```", *ENDING)
    run, _ = await finish(host, magentic(model))
    assert (await speakers(run), len(model.requests)) == (["b", "magentic"], 5)


async def test_a_bad_ledger_is_sent_back_with_what_was_wrong(host):
    model = ScriptedModel(*OPENING, ledger(), ledger("zed"), ledger(" B "), *ENDING)
    run, _ = await finish(host, magentic(model))
    assert await speakers(run) == ["b", "magentic"]
    assert "no next speaker" in model.requests[3].messages[-1].content
    assert "'zed' is not a member" in model.requests[4].messages[-1].content


async def test_a_model_that_never_writes_a_ledger_runs_out_of_resets(host):
    run, result = await finish(host, magentic(ScriptedModel(default="Hm."), max_reset_count=1))
    assert (result.content, await stop_reason(run), len(await events(run, "warning"))) == ("Hm.", "max_resets", 2)


@pytest.mark.parametrize(("final", "expected"), [("So far.", "So far."), (ModelError("Refused."), "a speaks")])
async def test_the_round_limit_gives_a_best_effort_answer(host, final, expected):
    run, result = await finish(host, magentic(ScriptedModel(*OPENING, ledger("a"), final), max_round_count=1))
    assert (result.content, await stop_reason(run)) == (expected, "max_rounds")


async def test_a_managers_model_error_fails_the_run(host):
    with pytest.raises(RunFailed, match="Bad key"):
        await finish(host, magentic(ScriptedModel(*OPENING, ModelError("Bad key."))))


async def test_stalls_rise_and_decay_and_too_many_start_the_team_over(host):
    a = scripted("a", default="Failed try.")
    rounds = STUCK, ledger("a"), ledger("a", loop=True), STUCK
    model = ScriptedModel(*OPENING, *rounds, *REPLAN, STUCK, *ENDING)
    run, _ = await finish(host, magentic(model, [a], max_stall_count=1))
    replanning, afresh = prompt_text(model.requests[7]), prompt_text(a.model.requests[3])
    assert all(text in replanning for text in ("Failed try.", "Facts two.", "root cause"))
    assert [text in afresh for text in ("The task.", "Plan two.", "Plan one.", "Failed")] == [True, True, False, False]
    assert (await run.status()).details == {"rounds": 6, "resets": 1}


async def test_every_plan_is_reviewed_and_members_see_only_approved_ones(host):
    a = scripted("a", "Done.")
    model = ScriptedModel(*OPENING, *REPLAN, ledger("a"), STUCK, "Facts three.", "Plan three.", *ENDING)
    run = await (await host(magentic(model, [a], plan_review=True, max_stall_count=0))).submit("magentic", "Go.")
    requests = await answer_in_turn(run, {"text": "Cheaper, please."}, {"approve": True}, {"approve": True})
    assert [(each.kind, each.prompt.split()[-1]) for each in requests] == [
        ("plan", n) for n in ("one.", "two.", "three.")
    ]
    assert "Cheaper, please." in prompt_text(model.requests[3])
    assert "Plan one." not in prompt_text(a.model.requests[0])
    assert (await run.get()).content == "The answer."


async def test_a_question_to_the_user_is_no_stall_and_its_answer_outlives_a_reset(host):
    a = scripted("a", "Booked.")
    model = ScriptedModel(*OPENING, ledger("user", "Which city?", progress=False), STUCK, *REPLAN, ledger("a"), *ENDING)
    run = await (await host(magentic(model, [a], interactive=True, max_stall_count=0))).submit("magentic", "Book.")
    [request] = await answer_in_turn(run, {"text": "Lisbon."})
    assert (request.kind, request.prompt, (await run.status()).details["resets"]) == ("input", "Which city?", 1)
    assert "Lisbon." in prompt_text(a.model.requests[0])


async def test_prompts_are_replaceable_and_descriptions_are_data(host):
    model = ScriptedModel(*OPENING, *ENDING)
    member = scripted("a", description='Uses {facts} and "{{x}}".')
    await finish(host, magentic(model, [member], task_ledger_plan_prompt='{"do": 1} {team} for {task}'), "{plan}")
    roster = json.dumps({"a": member.description}, indent=1)
    assert model.requests[1].messages[-1].content == f'{{"do": 1}} {roster} for {{plan}}'


async def test_an_agent_can_manage_members_of_any_name(host):
    lead = scripted("lead", *OPENING, *map(ledger, ODD_NAMES), *ENDING, instructions="Be brief.")
    run, _ = await finish(host, magentic(lead, [says(name) for name in ODD_NAMES], interactive=True))
    assert await speakers(run) == [*ODD_NAMES, "lead"]


async def test_a_custom_manager_needs_no_model(host):
    class Checklist(MagenticManagerBase):
        todo: list[str]

        async def plan(self, magentic_context):
            return ChatMessage(content=str(self.todo))

        replan = plan

        async def create_progress_ledger(self, magentic_context):
            return ProgressLedger(
                is_request_satisfied=ProgressLedgerItem(answer=not self.todo),
                is_in_loop=ProgressLedgerItem(answer=False),
                is_progress_being_made=ProgressLedgerItem(answer=True),
                next_speaker=ProgressLedgerItem(answer=self.todo.pop() if self.todo else ""),
            )

        async def prepare_final_answer(self, magentic_context):
            return ChatMessage(content=f"{magentic_context.round_count} rounds")

    run, result = await finish(host, MagenticOrchestration([says("a"), says("b")], manager=Checklist(todo=["a", "b"])))
    assert (await speakers(run), result.content) == (["b", "a", "magentic"], "3 rounds")


async def test_starting_over_keeps_the_conversation_that_a_follow_up_refers_to(host):
    a = scripted("a", "Draft.", "Failed try.", "Short.")
    first = *OPENING, ledger("a"), *ENDING
    second = *OPENING, ledger("a"), STUCK, *REPLAN, STUCK, *REPLAN, ledger("a"), *ENDING
    client = await host(magentic(ScriptedModel(*first, *second), [a], max_stall_count=0))
    for task in "Write it.", "Make it shorter.":
        await (await client.submit("magentic", task, conversation_id="c")).get()
    afresh = prompt_text(a.model.requests[2])
    assert [afresh.count(text) for text in ("Write it.", "The answer.", "Make it shorter.", "Failed")] == [1, 1, 1, 0]
