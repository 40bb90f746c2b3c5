"""How long one script holds Redis, by its SLOWLOG, in the cases that ask most of it. Each should stay under 50 ms."""

import asyncio
import base64
import json
import os
import re
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import uvloop

from broker_redis import RedisRuntime
from orchestrations import ChatMessage
from runtime_core import AgentId, CodeMissing, MessageContext, RoutedAgent, message_handler
from runtime_core._codec import pack
from runtime_core._writes import Append, SetState

from .app import TEXT, Counter, Note
from .rig import rig

MB = 10**6
figures = {}


@asynccontextmanager
async def case(bench, name):
    await bench.redis.config_set("slowlog-log-slower-than", 100, "slowlog-max-len", 10**6)
    await bench.redis.slowlog_reset()
    began = time.perf_counter()
    yield (found := {})
    found["seconds"] = round(time.perf_counter() - began, 2)
    slow = [each["duration"] for each in await bench.redis.slowlog_get(-1) if each["command"].startswith(b"EVAL")]
    figures[name] = {"longest_script_ms": round(max(slow, default=0) / 1000, 1), **found}
    print(name, figures[name], file=sys.stderr)


async def until(check):
    while not await check():
        await asyncio.sleep(0.05)


async def apply_each(runtime, count, add):
    for first in range(0, count, 200):
        effects = runtime.effects()
        for number in range(first, min(first + 200, count)):
            add(effects, number)
        await runtime.apply(effects)


def peak_mib(process):
    """Only Linux keeps the peak."""
    status = Path(f"/proc/{process.pid}/status")
    kib = int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) if status.exists() else None
    return round((kib * 1024 if kib else process.memory_info().rss) / 2**20)


async def images():
    """A conversation of 130 images of 3 MB."""
    async with rig("coordinator", "worker") as bench:
        client = bench.client
        async with case(bench, "store 130 images"):
            for _ in range(130):
                image = "data:image/png;base64," + base64.b64encode(os.urandom(3 * MB * 3 // 4)).decode()
                run = await client.submit("functions", ChatMessage(content=TEXT, images=(image,)), conversation_id="c")
                await run.get()
        async with case(bench, "read them, four readers at once"):
            assert {len(each) for each in await asyncio.gather(*(run.transcript() for _ in range(4)))} == {520}
        async with case(bench, "a manager reads them") as found:
            await (await client.submit("chat30", TEXT, conversation_id="c")).get()
            found["coordinator_peak_mib"] = peak_mib(bench.processes["coordinator"])
        async with case(bench, "fork them"):
            await run.fork(message=TEXT)
        async with case(bench, "delete them"):
            await client.delete_conversation("c")


async def largest_value():
    """For comparison: this one may take longer."""
    async with rig() as bench, case(bench, "write and read one entry of 16 MB"):
        await apply_each(bench.runtime, 1, lambda effects, _: effects.append("a", "log", "x" * 16 * MB))
        await bench.runtime.store.read_log("a", "log")


async def lists():
    async with rig("coordinator", "worker") as bench:
        for _ in range(200):
            await (await bench.client.submit("echo", "x" * MB)).get()
        async with case(bench, "list 200 runs with results of 1 MB") as found:
            before = (await bench.redis.info("stats"))["total_net_output_bytes"]
            assert len((await bench.client.runs(limit=200)).items) == 200
            found["moved_kb"] = ((await bench.redis.info("stats"))["total_net_output_bytes"] - before) // 1000
    async with rig("worker") as bench:
        async with case(bench, "submit 20,000 runs, 1,000 at once"):
            for _ in range(20):
                await asyncio.gather(*(bench.client.submit("functions", TEXT) for _ in range(1000)))
        async with case(bench, "list the blocked among them"):
            assert not (await bench.client.runs(state="blocked")).items
        async with case(bench, "list 1,000 of them"):
            assert len((await bench.client.runs(limit=1000)).items) == 1000


async def sweep():
    async with rig() as bench:
        deltas = [[Append(str(log), "log", pack(TEXT, "a delta"), 10_000)] * 1000 for log in range(200)]
        await asyncio.gather(*(bench.runtime._write(*each) for each in deltas))
        async with case(bench, "sweep 200,000 deltas") as found:
            before = bench.cpu_seconds()["redis"]
            await until(lambda: is_empty(bench, "TIMERS"))
            found["redis_us_per_delta"] = round((bench.cpu_seconds()["redis"] - before) / 200_000 * 1e6, 1)
        assert not await bench.runtime.store.read_log("199", "log")


async def is_empty(bench, key):
    return not await bench.redis.exists(bench.runtime._broker.keys[key])


class Outdated(RoutedAgent):
    @message_handler
    async def handle(self, message: Note, ctx: MessageContext) -> None:
        raise CodeMissing("This code is too old for the message.")


async def blocked():
    async with rig() as bench:
        runtime = bench.runtime

        async def has_blocked(count):
            return sum(backlog.blocked for backlog in await runtime.store.backlog()) == count

        await apply_each(runtime, 2000, lambda effects, n: effects.tell(Note(TEXT), AgentId("counter", str(n))))
        await Outdated.register(runtime, "counter", lambda: Outdated("Outdated."))
        await runtime.start()
        await until(lambda: has_blocked(2000))
        await asyncio.sleep(20)  # those that were blocked first have had shorter waits
        async with case(bench, "2,000 blocked actors, with their backlog") as found:
            before = await bench.commands()
            await asyncio.sleep(20)
            found["commands_per_s"] = (await bench.commands() - before) // 20
            await runtime.store.backlog()
        await runtime.close()
        async with case(bench, "a new host takes them"), RedisRuntime(bench.server.url) as runtime:
            await Counter.register(runtime, "counter", lambda: Counter("Counts."))
            await until(lambda: has_blocked(0))


async def large_scope():
    """25,000 each of logs, documents, timers, mailboxes and states in one scope."""

    def add(effects, number):
        effects.append("big", str(number), TEXT)
        effects.put_document("note", str(number), TEXT, scope="big", tags={"a": "x", "b": str(number)})
        effects.later("big", 3600).append("big", "log", TEXT)
        effects.tell(Note(TEXT), AgentId("counter", f"big/{number}"))

    async with rig() as bench:
        runtime, state = bench.runtime, pack({"text": TEXT * 10}, "a state")
        await apply_each(runtime, 25_000, add)
        await asyncio.gather(*(runtime._write(SetState(f"counter/big/{n}", state)) for n in range(25_000)))
        async with case(bench, "read 25,000 states of one scope"):
            assert len((await runtime.save_state())["agents"]) == 25_000
        async with case(bench, "expire that scope, with 125,000 parts"):
            await apply_each(runtime, 1, lambda effects, _: effects.later("big", 0).delete_scope("big"))
            await until(lambda: is_empty(bench, "OWNED"))
        async with case(bench, "20,000 timers at once"):
            await apply_each(runtime, 20_000, lambda effects, n: effects.later(str(n), 0).delete_scope(str(n)))
            await until(lambda: is_empty(bench, "TIMERS"))


async def main():
    for cases in (images, largest_value, lists, sweep, blocked, large_scope):
        if cases.__name__ in (sys.argv[1:] or [cases.__name__]):
            await cases()
    print(json.dumps(figures))


if __name__ == "__main__":
    uvloop.run(main())
