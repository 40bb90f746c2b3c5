import asyncio
import json
import runpy
from pathlib import Path

import pytest

from examples.workflow_documents import Document, digest
from examples.workflow_order import Order, order
from orchestrations import App, RunFailed
from orchestrations.testing import ReplayRuntime
from tests.patterns.cast import ledger
from tests.support.model_server import ModelServer
from tests.support.waiting import next_event

EXAMPLES = Path(__file__).parents[2] / "examples"

SCRIPTS = {
    "sequential_release_notes": (["Changes.", "Draft.", "Polished."], "Polished."),
    "concurrent_code_review": (["Finding."] * 3 + ["Do not merge."], "Do not merge."),
    "group_chat_slogan": (
        [
            {"next_speaker": "copywriter"},
            "Ride on.",
            {"next_speaker": "lawyer"},
            "Safe.",
            {"terminate": True, "final_message": "Ride on."},
        ],
        "Ride on.",
    ),
    "handoff_writers_desk": (
        [
            [("transfer_to_poet", {"reason": "A poem."})],
            [("file_piece", {"title": "River", "text": "The poem."}), ("transfer_to_triage", {})],
            [("transfer_to_lyricist", {"reason": "A song."})],
            [("file_piece", {"title": "Ford", "text": "The song."}), ("transfer_to_triage", {})],
            "Both are filed.",
        ],
        "triage > poet\nRiver: The poem.\npoet > triage\ntriage > lyricist\nFord: The song.\nlyricist > triage\n"
        "Both are filed.",
    ),
    "magentic_incident": (
        [
            "Facts.",
            "Plan.",
            ledger("metrics"),
            [("error_rates", {"service": "checkout"})],
            "Up at 14:05.",
            ledger(done=True),
            "Roll back.",
        ],
        "Roll back.\nStopped: completed",
    ),
    "nested_proposal": (["Draft.", "Remark.", "Remark.", "Final."], "Final."),
    "custom_debate": (["Point."] * 4 + ["Against wins."], "Against wins."),
    "workflow_research": (
        [{"questions": list("abcdef")}, *["Found."] * 6, {"questions": ["g"]}, "Found.", {"questions": []}, "Yes."],
        "Yes.",
    ),
}

WITHOUT_A_MODEL = {
    "workflow_documents": [
        "kind='report' text='Night deliveries cut our costs by a tenth. Neighbours complained of noise at one depot.' "
        "rounds=2"
    ],
    "workflow_research": ["A scripted report on 4 findings."],
    "workflow_order": [
        *("Reserving a lamp", "Shipping it", "state='shipped' refunded=0"),
        *("Reserving a desk", "Releasing it", "state='unpaid' refunded=0"),
    ],
}


@pytest.mark.parametrize("name", SCRIPTS)
async def test_an_example_runs_as_a_script_and_is_an_app(name, monkeypatch, capsys):
    script, printed = SCRIPTS[name]
    replies = iter(json.dumps(reply) if isinstance(reply, dict) else reply for reply in script)
    async with ModelServer(lambda body: next(replies)) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        module = await asyncio.to_thread(runpy.run_path, str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert (capsys.readouterr().out.strip(), len(server.requests)) == (printed, len(script))
    assert isinstance(module["app"], App)


@pytest.mark.parametrize("name", WITHOUT_A_MODEL)
async def test_a_workflow_example_needs_no_key(name, monkeypatch, capsys):
    for variable in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(variable, raising=False)
    module = await asyncio.to_thread(runpy.run_path, str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == WITHOUT_A_MODEL[name]
    assert isinstance(module["app"], App)


async def test_the_pipeline_branches_on_an_invoice_and_gives_up_on_a_digest_that_cannot_fit():
    text = "\n\n".join([*(f"Item {number} costs ${number}." for number in range(25)), "Amount due: $300."])
    async with ReplayRuntime() as runtime:
        result = await (await digest.invoke(Document(text=text), runtime)).get()
        with pytest.raises(RunFailed, match="5 rounds did not"):
            await (await digest.invoke(Document(text="Two words.", max_words=1), runtime)).get()
    assert dict(result) == {"kind": "invoice", "text": " ".join(f"${n}" for n in [*range(25), 300]), "rounds": 1}


async def test_an_order_that_is_half_paid_at_its_timeout_is_released_and_refunded(capsys):
    async with ReplayRuntime() as runtime:
        run = await order.invoke(Order(item="desk", price=90), runtime)
        await run.signal("paid", {"amount": 45})
        await next_event(run, "signal")
        await runtime.time_out(run)
        assert dict(await run.get()) == {"state": "unpaid", "refunded": 45}
    assert capsys.readouterr().out.splitlines() == ["Reserving a desk", "Releasing it", "Refunding 45"]
