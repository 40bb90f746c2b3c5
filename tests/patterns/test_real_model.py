"""A 135M-parameter model manages badly, and the runs must end properly all the same."""

import pytest

from orchestrations import (
    ChatAgent,
    GroupChatOrchestration,
    MagenticOrchestration,
    ModelGroupChatManager,
    OpenAIModel,
    StandardMagenticManager,
)
from runtime_core import InProcessRuntime
from tests.patterns.cast import events, speakers
from tests.support.llama import llama as llama

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(900)]


def model(llama, max_tokens):
    return OpenAIModel(llama.model, base_url=llama.url, settings={"max_tokens": max_tokens, "temperature": 0})


def members(llama):
    return [
        ChatAgent("writer", model=model(llama, 30), description="Writes slogans."),
        ChatAgent("critic", model=model(llama, 30), description="Judges slogans."),
    ]


async def test_a_model_selected_group_chat_ends_properly(llama):
    team = GroupChatOrchestration(members(llama), manager=ModelGroupChatManager(model(llama, 80), max_rounds=2))
    async with InProcessRuntime() as runtime:
        run = await team.invoke("Write a slogan for a bakery.", runtime)
        assert (await run.get()).content
        status = await run.status()
        assert status.stop_reason in ("completed", "max_rounds")
        assert status.usage_by_agent["groupchat"].output_tokens > 0
        assert set(await speakers(run)) <= {"writer", "critic"}


async def test_a_magentic_run_ends_properly(llama):
    manager = StandardMagenticManager(model(llama, 120), max_round_count=2, max_reset_count=0)
    async with InProcessRuntime() as runtime:
        run = await MagenticOrchestration(members(llama), manager=manager).invoke("Write a bakery slogan.", runtime)
        assert (await run.get()).content
        assert (await run.status()).stop_reason in ("completed", "max_rounds", "max_resets")
        assert len(await events(run, "task_ledger")) == 1
