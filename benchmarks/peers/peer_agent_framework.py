# /// script
# requires-python = ">=3.11"
# dependencies = ["agent-framework-core==1.26.0", "agent-framework-orchestrations==1.4.2"]
# ///
"""Baseline: Microsoft Agent Framework's orchestrations, in one process.

Usage: peer_agent_framework.py WORKLOAD [--store none|file]. The last line is JSON.

A workflow instance hosts one run at a time and keeps its agents' history, so every
run builds its own workflow, and building is timed.
"""

import argparse
import asyncio
import json
import logging
import os
import tempfile

os.environ["AGENT_FRAMEWORK_USER_AGENT_DISABLED"] = "true"
os.environ["AGENT_FRAMEWORK_FEATURE_MASK_DISABLED"] = "true"
os.environ["ENABLE_INSTRUMENTATION"] = "false"

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    FileCheckpointStorage,
    Message,
)
from agent_framework_orchestrations import GroupChatBuilder, SequentialBuilder
from timing import one_at_a_time, per_second, percentile

TEXT = "x" * 200
NAMES = ["a", "b", "c"]

logging.getLogger("agent_framework").setLevel(logging.ERROR)
logging.getLogger("agent_framework_orchestrations").setLevel(logging.ERROR)


class InstantModel(BaseChatClient):
    def __init__(self):
        super().__init__()
        self.calls = 0

    async def _inner_get_response(self, *, messages, stream, options, **kwargs):
        self.calls += 1
        return ChatResponse(messages=[Message(role="assistant", contents=[TEXT])])


MODEL = InstantModel()
AGENTS = [Agent(client=MODEL, name=name, description=name, instructions="Reply.") for name in NAMES]


def chat(storage, turns):
    return GroupChatBuilder(
        participants=AGENTS,
        selection_func=lambda state: NAMES[state.current_round % len(NAMES)],
        max_rounds=turns,
        checkpoint_storage=storage,
    ).build()


async def run(workflow):
    assert (await workflow.run(TEXT)).get_outputs()


def run_chain(storage):
    return run(SequentialBuilder(participants=AGENTS, checkpoint_storage=storage).build())


async def sequential(storage):
    await one_at_a_time(lambda: run_chain(storage), 1)
    MODEL.calls = 0
    latencies = await one_at_a_time(lambda: run_chain(storage), 2)
    assert MODEL.calls == 3 * len(latencies)
    return {"p50_ms": percentile(latencies, 0.5), "runs_per_s": await per_second(lambda: run_chain(storage), 64, 4)}


async def group_chat(storage):
    def call():
        return run(chat(storage, 30))

    await call()
    assert MODEL.calls == 30
    return {
        "run_30_ms": percentile(await one_at_a_time(call, 1), 0.5),
        "turns_per_s": round(30 * await per_second(call, 16, 3)),
    }


WORKLOADS = {workload.__name__.replace("_", "-"): workload for workload in (sequential, group_chat)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--store", choices=["none", "file"], default="none")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        storage = FileCheckpointStorage(folder) if args.store == "file" else None
        result = asyncio.run(WORKLOADS[args.workload](storage))
    print(json.dumps({"peer": "agent-framework", **vars(args), **result}))
