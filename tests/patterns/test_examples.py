import asyncio
import json
import runpy
from pathlib import Path

import pytest

from orchestrations import App
from tests.patterns.cast import ledger
from tests.support.model_server import ModelServer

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
