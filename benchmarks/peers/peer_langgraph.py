# /// script
# requires-python = ">=3.11"
# dependencies = ["langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.1.2", "langchain-core==1.9.6"]
# ///
"""Baseline: LangGraph in one process, checkpointing every step to SQLite (durability="sync").

Usage: peer_langgraph.py WORKLOAD [--store sqlite|none]. The last line is JSON.
"""

import argparse
import asyncio
import contextlib
import json
import os
import tempfile
import uuid

for prefix in ("LANGSMITH", "LANGCHAIN"):
    os.environ[f"{prefix}_TRACING"] = os.environ[f"{prefix}_TRACING_V2"] = "false"

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from timing import one_at_a_time, per_second, percentile

TEXT = "x" * 200
AGENTS = ["a", "b", "c"]


class InstantModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "fake"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(TEXT))])

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        return self._generate(messages)


def runner(saver, turns=None):
    """Compile a 3-agent chain, or a round robin of `turns` turns; return a function that runs it."""
    model = InstantModel()

    async def speak(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    async def next_speaker(state):
        taken = len(state["messages"]) - 1
        return END if taken == turns else AGENTS[taken % len(AGENTS)]

    builder = StateGraph(MessagesState)
    builder.add_edge(START, AGENTS[0])
    for name, following in zip(AGENTS, [*AGENTS[1:], END], strict=True):
        builder.add_node(name, speak)
        if turns is None:
            builder.add_edge(name, following)
        else:
            builder.add_conditional_edges(name, next_speaker, [*AGENTS, END])
    graph = builder.compile(checkpointer=saver)
    options = {"durability": "sync"} if saver else {}

    async def run():
        config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 1000}
        state = await graph.ainvoke({"messages": [HumanMessage(TEXT)]}, config, **options)
        assert len(state["messages"]) == 1 + (turns or 3)

    return run


def folder_mib(folder):
    return sum(entry.stat().st_size for entry in os.scandir(folder)) / 2**20


async def sequential(saver, folder):
    run = runner(saver)
    await per_second(run, 64, 1)
    return {"p50_ms": percentile(await one_at_a_time(run, 2), 0.5), "runs_per_s": await per_second(run, 64, 4)}


async def group_chat(saver, folder):
    short, long = runner(saver, 30), runner(saver, 300)
    await short()
    result = {"run_30_ms": percentile(await one_at_a_time(short, 1), 0.5)}
    before = folder_mib(folder)
    latencies = await one_at_a_time(long, 1)
    result["run_300_ms"] = percentile(latencies, 0.5)
    result["run_300_stored_mib"] = round((folder_mib(folder) - before) / len(latencies), 1)
    result["turns_per_s"] = round(30 * await per_second(short, 16, 4))
    return result


WORKLOADS = {"sequential": sequential, "group-chat": group_chat}


async def main(args):
    with tempfile.TemporaryDirectory() as folder:
        store = contextlib.nullcontext()
        if args.store == "sqlite":
            store = AsyncSqliteSaver.from_conn_string(os.path.join(folder, "checkpoints.db"))
        async with store as saver:
            result = await WORKLOADS[args.workload](saver, folder)
    print(json.dumps({"peer": "langgraph", **vars(args), **result}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--store", choices=["sqlite", "none"], default="sqlite")
    asyncio.run(main(parser.parse_args()))
