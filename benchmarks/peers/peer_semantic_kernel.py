# /// script
# requires-python = ">=3.11"
# dependencies = ["semantic-kernel==1.45.0", "protobuf==7.37.1"]  # the runtime imports protobuf
# ///
"""Baseline: Semantic Kernel's InProcessRuntime and orchestrations. One process, not durable.

Usage: peer_semantic_kernel.py WORKLOAD [--shared-runtime]. The last line is JSON.

A runtime slows down with every run it has hosted, so `sequential` and `group-chat`
give each run a new runtime (the peer's best case) unless --shared-runtime is passed.
`soak` always uses one runtime and stops after SOAK_SECONDS (18; all 2,000 runs need more).
"""

import argparse
import asyncio
import contextlib
import gc
import json
import os
import time

os.environ["AZURE_TELEMETRY_DISABLED"] = "true"

from semantic_kernel.agents import (
    ChatCompletionAgent,
    GroupChatOrchestration,
    RoundRobinGroupChatManager,
    SequentialOrchestration,
)
from semantic_kernel.agents.runtime import (
    InProcessRuntime,
)
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.contents import AuthorRole, StreamingChatMessageContent
from timing import one_at_a_time, per_second, percentile

TEXT = "x" * 200
SOAK_SECONDS = float(os.environ.get("SOAK_SECONDS", 18))


class InstantModel(ChatCompletionClientBase):
    async def _inner_get_streaming_chat_message_contents(self, chat_history, settings, function_invoke_attempt=0):
        yield [StreamingChatMessageContent(role=AuthorRole.ASSISTANT, content=TEXT, choice_index=0)]


AGENTS = [
    ChatCompletionAgent(name=name, description=name, instructions="Reply.", service=InstantModel(ai_model_id="fake"))
    for name in "abc"
]


@contextlib.asynccontextmanager
async def new_runtime():
    runtime = InProcessRuntime()
    runtime.start()
    try:
        yield runtime
    finally:
        await runtime.stop_when_idle()


async def run(runtime=None, turns=None):
    """One sequential run, or a group chat of `turns` turns, on `runtime` or a new one."""
    if runtime is None:
        async with new_runtime() as runtime:
            return await run(runtime, turns)
    replies = []
    if turns is None:
        orchestration = SequentialOrchestration(AGENTS, agent_response_callback=replies.append)
    else:
        manager = RoundRobinGroupChatManager(max_rounds=turns)
        orchestration = GroupChatOrchestration(AGENTS, manager, agent_response_callback=replies.append)
    result = await (await orchestration.invoke(TEXT, runtime)).get()
    assert result.content == TEXT and len(replies) == (turns or 3)


def rss_mib():
    """Resident memory after a full collection (Linux only)."""
    gc.collect()
    with open("/proc/self/statm") as statm:
        return round(int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20, 1)


async def measure_soak(call):
    """2,000 runs one after another, or as many as fit in SOAK_SECONDS."""
    before, latencies, start = rss_mib(), [], time.perf_counter()
    while len(latencies) < 2000 and time.perf_counter() - start < SOAK_SECONDS:
        began = time.perf_counter()
        await call()
        latencies.append((time.perf_counter() - began) * 1000)
    seconds = time.perf_counter() - start
    return {
        "runs_done": len(latencies),
        "seconds": round(seconds, 1),
        "first_20_p50_ms": percentile(sorted(latencies[:20]), 0.5),
        "last_20_p50_ms": percentile(sorted(latencies[-20:]), 0.5),
        "rss_start_mib": before,
        "rss_growth_mib": round(rss_mib() - before, 1),
    }


async def sequential(scope):
    await one_at_a_time(run, 1)
    async with scope() as runtime:
        p50 = percentile(await one_at_a_time(lambda: run(runtime), 2), 0.5)
    async with scope() as runtime:
        return {"p50_ms": p50, "runs_per_s": await per_second(lambda: run(runtime), 64, 4)}


async def group_chat(scope):
    await run(turns=30)
    result = {}
    for turns in (30, 300):
        async with scope() as runtime:
            result[f"run_{turns}_ms"] = percentile(await one_at_a_time(lambda turns=turns: run(runtime, turns), 1), 0.5)
    async with scope() as runtime:
        result["turns_per_s"] = round(30 * await per_second(lambda: run(runtime, 30), 16, 4))
    return result


async def soak(_):
    await one_at_a_time(run, 0.5)
    async with new_runtime() as runtime:
        return await measure_soak(lambda: run(runtime))


WORKLOADS = {workload.__name__.replace("_", "-"): workload for workload in (sequential, group_chat, soak)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--shared-runtime", action="store_true")
    args = parser.parse_args()
    result = asyncio.run(WORKLOADS[args.workload](new_runtime if args.shared_runtime else contextlib.nullcontext))
    print(json.dumps({"peer": "semantic-kernel", **vars(args), **result}))
