"""The checks of transcripts, payments and usage can fail. One process is enough to show it."""

import json
import runpy

import pytest

from orchestrations._agents.spending import Spending
from orchestrations._runs.manager import actor
from orchestrations._runs.stored import unreported
from runtime_core import InProcessRuntime

from .checker import check_records
from .cut_short import CutShort
from .driver import Load
from .faults import APP
from .model import Model

count_usage = Spending._add


async def no_calls(*arguments):
    return []


def count_twice(spending, usage):
    count_usage(spending, usage + usage)


FLAWS = {
    "none": None,
    "calls are forgotten": (unreported, "_begun_calls", no_calls),
    "the follow-up is not told": (actor, "left_unreported", no_calls),
    "a result is made up": (unreported._Call, "result", property(lambda call: "Done.", lambda call, result: None)),
    "usage is dropped": (Spending, "_add", lambda spending, usage: None),
    "usage is counted twice": (Spending, "_add", count_twice),
}


@pytest.mark.parametrize(
    ("flaw", "findings"),
    [
        ("none", []),
        ("calls are forgotten", ["the transcript of cut-0 has a call of pay 0 times", "it was paid twice"]),
        ("the follow-up is not told", ["the export has a call of pay 0 times", "it was paid twice"]),
        ("a result is made up", ["the export has a result that pay never gave"]),
        ("usage is dropped", ["usage has 0 calls, but"]),
        ("usage is counted twice", ["calls, but only"]),
    ],
)
async def test_the_checker_notices_a_wrong_record(tmp_path, monkeypatch, flaw, findings):
    monkeypatch.chdir(tmp_path)
    if FLAWS[flaw]:
        monkeypatch.setattr(*FLAWS[flaw])
    async with Model() as model, InProcessRuntime() as runtime:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        await runpy.run_path(str(APP))["app"].host(runtime)
        load = Load(runtime)
        await CutShort(load, model, seed=0).play("handoff", fail_after=2)  # just after the payment

    tool_calls = [json.loads(line) for line in (tmp_path / "tools.jsonl").read_text().splitlines()]
    problems = check_records(load.conversations, model.calls, tool_calls)
    assert (load.problems, list(load.conversations)) == ([], ["cut-0"])
    assert bool(problems) == bool(findings), problems
    assert all(any(finding in problem for problem in problems) for finding in findings), problems
