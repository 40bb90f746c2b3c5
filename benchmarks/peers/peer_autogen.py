# /// script
# requires-python = ">=3.11"
# dependencies = ["autogen-core==0.7.5", "autogen-ext[grpc]==0.7.5", "grpcio==1.70.0"]
# ///
"""Baseline: AutoGen's gRPC runtime, with host, workers and caller in separate processes.

Usage: peer_autogen.py WORKLOAD. One warmed-up measurement; the last line is JSON.

The coordinator and the agents live in two workers, because the host matches replies
by a request number that each sender counts from 1.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import random
import socket
import sys
from dataclasses import dataclass

os.environ["AUTOGEN_DISABLE_RUNTIME_TRACING"] = "true"

from autogen_core import (
    AgentId,
    MessageContext,
    RoutedAgent,
    message_handler,
    try_get_known_serializers_for_type,
)
from autogen_ext.runtimes.grpc import GrpcWorkerAgentRuntime, GrpcWorkerAgentRuntimeHost
from timing import one_at_a_time, per_second, percentile

TEXT = "x" * 200
AGENTS = ["a", "b", "c"]


@dataclass
class Note:
    text: str
    count: int = 0


class Counter(RoutedAgent):
    def __init__(self):
        super().__init__("counter")
        self.count = 0

    @message_handler
    async def handle(self, message: Note, ctx: MessageContext) -> Note:
        self.count += 1
        return Note(message.text, self.count)


class Speaker(RoutedAgent):
    def __init__(self, delay):
        super().__init__("speaker")
        self.delay = delay

    @message_handler
    async def handle(self, message: Note, ctx: MessageContext) -> Note:
        if self.delay:
            await asyncio.sleep(self.delay)
        return Note(TEXT, message.count + 1)


class Coordinator(RoutedAgent):
    def __init__(self):
        super().__init__("coordinator")

    @message_handler
    async def handle(self, message: Note, ctx: MessageContext) -> Note:
        for name in AGENTS:
            message = await self.send_message(message, AgentId(name, self.id.key))
        return message


async def connect(address):
    runtime = GrpcWorkerAgentRuntime(host_address=address)
    runtime.add_message_serializer(try_get_known_serializers_for_type(Note))
    await runtime.start()
    return runtime


async def serve(address, delay, *roles):
    """Child process: print one status line, then serve until killed."""
    if roles == ("host",):
        host = GrpcWorkerAgentRuntimeHost(address=address)
        host.start()
        await asyncio.sleep(0.1)
    else:
        runtime = await connect(address)
        try:
            if "counter" in roles:
                await Counter.register(runtime, "counter", Counter)
            if "coordinator" in roles:
                await Coordinator.register(runtime, "coordinator", Coordinator)
            if "agents" in roles:
                for name in AGENTS:
                    await Speaker.register(runtime, name, lambda: Speaker(float(delay)))
        except Exception as error:
            print("refused:", getattr(error, "details", error.__repr__)(), flush=True)
            return
    print("ready", flush=True)
    await asyncio.Event().wait()


def free_port():
    for port in random.sample(range(21000, 22000), 200):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise RuntimeError("no free loopback port in 21000-21999")


class Cluster:
    def __init__(self):
        self.address = f"127.0.0.1:{free_port()}"
        self.children = []
        self.run_ids = itertools.count()

    async def try_spawn(self, *roles, delay=0.0):
        child = await asyncio.create_subprocess_exec(
            sys.executable,
            __file__,
            "--serve",
            self.address,
            str(delay),
            *roles,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
        )
        self.children.append(child)
        return child, (await child.stdout.readline()).decode().strip()

    async def spawn(self, *roles, delay=0.0):
        child, status = await self.try_spawn(*roles, delay=delay)
        if status != "ready":
            raise RuntimeError(f"{roles} did not start: {status}")
        return child

    async def run_chain(self):
        coordinator = AgentId("coordinator", str(next(self.run_ids)))
        reply = await self.client.send_message(Note(TEXT), coordinator)
        assert reply.count == len(AGENTS), f"run returned after {reply.count} turns"

    async def close(self):
        for child in self.children:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
            await child.wait()


async def rpc_latency(cluster):
    await cluster.spawn("counter")

    def call():
        return cluster.client.send_message(Note(TEXT), AgentId("counter", "0"))

    await one_at_a_time(call, 1)
    latencies = await one_at_a_time(call, 3)
    return {"p50_ms": percentile(latencies, 0.5), "p99_ms": percentile(latencies, 0.99)}


async def rpc_throughput(cluster):
    await cluster.spawn("counter")
    keys = itertools.cycle([AgentId("counter", str(key)) for key in range(100)])

    def call():
        return cluster.client.send_message(Note(TEXT), next(keys))

    await per_second(call, 256, 1)
    return {"replies_per_s": await per_second(call, 256, 4)}


async def sequential(cluster):
    await asyncio.gather(cluster.spawn("coordinator"), cluster.spawn("agents"))
    await per_second(cluster.run_chain, 64, 1)
    return {
        "p50_ms": percentile(await one_at_a_time(cluster.run_chain, 2), 0.5),
        "runs_per_s": await per_second(cluster.run_chain, 64, 4),
    }


WORKLOADS = {workload.__name__.replace("_", "-"): workload for workload in (rpc_latency, rpc_throughput, sequential)}


async def main(name):
    cluster = Cluster()
    try:
        async with asyncio.timeout(120):
            await cluster.spawn("host")
            cluster.client = await connect(cluster.address)
            result = await WORKLOADS[name](cluster)
    finally:
        await cluster.close()
    print(json.dumps({"peer": "autogen", "workload": name, **result}), flush=True)
    os._exit(0)  # the children are gone; hung calls and open streams have nothing to wait for


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        asyncio.run(serve(*sys.argv[2:]))
    else:
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("workload", choices=WORKLOADS)
        asyncio.run(main(parser.parse_args().workload))
