"""Replicas, Sentinel and Cluster, on real servers."""

import asyncio
import os
import signal
from contextlib import suppress

import pytest
from redis.exceptions import RedisError

from runtime_core import AgentId, BrokerUnavailable
from tests.redis.actors import COUNTER, Add, Hold, add, host_counters
from tests.redis.servers import ask, crash, free_port, in_sync, pending, replicate
from tests.support.redis_server import server_program
from tests.support.waiting import eventually


class Load:
    """Calls to ten counters, without a pause. Each must see every total once, in order."""

    def __init__(self, runtime):
        self._runtime = runtime
        self._calls = 0
        self._ending = False
        self._tasks = asyncio.gather(*(self._count(AgentId("counter", f"load{n}")) for n in range(10)))

    async def _count(self, actor):
        expected = 0
        while not self._ending:
            expected += 1
            assert await add(self._runtime, actor, seconds=0.02) == expected
            self._calls += 1

    async def goes_on(self):
        goal = self._calls + 50
        await eventually(lambda: self._calls >= goal or self._tasks.done(), timeout=120)

    async def end(self):
        await self.goes_on()
        self._ending = True
        await self._tasks


async def answers(url, *words, containing):
    async def holds():
        with suppress(RedisError):
            return containing in str(await ask(url, *words))

    await eventually(holds, timeout=120)


@pytest.fixture
async def pair(start_server):
    primary, replica = await start_server(tcp=True), await start_server(tcp=True)
    await replicate(replica, primary)
    return primary, replica


@pytest.fixture
def start_sentinel(stack, tmp_path):
    async def start(primary, down_after_ms):
        port, config = free_port(), tmp_path / "sentinel.conf"
        config.write_text(
            f"port {port}\nbind 127.0.0.1\ndir {tmp_path}\nrequirepass watch\n"
            f"sentinel monitor main 127.0.0.1 {primary.port} 1\n"
            f"sentinel down-after-milliseconds main {down_after_ms}\nsentinel failover-timeout main 10000\n"
        )
        process = await asyncio.create_subprocess_exec(await server_program(), config, "--sentinel")
        stack.push_async_callback(process.wait)
        stack.callback(process.kill)
        url = f"redis://:watch@127.0.0.1:{port}"
        await answers(url, "SENTINEL", "REPLICAS", "main", containing="b'master-link-status', b'ok'")
        return url, f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{port}/main?sentinel_password=watch"

    return start


@pytest.fixture
async def nodes(start_server):
    """Two nodes of one Cluster. The first has every slot."""
    buses = free_port(), free_port()
    settings = {"cluster_enabled": "yes", "cluster_allow_replica_migration": "no"}
    first, second = [await start_server(tcp=True, cluster_port=bus, **settings) for bus in buses]
    await ask(first.url, "CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    await ask(first.url, "CLUSTER", "MEET", "127.0.0.1", second.port, buses[1])
    for node in (first, second):
        node.id = (await ask(node.url, "CLUSTER", "MYID")).decode()
        await answers(node.url, "CLUSTER", "INFO", containing="cluster_state:ok")
    await answers(first.url, "CLUSTER", "NODES", containing=second.id)
    return first, second


async def test_write_counts_only_once_a_replica_has_it_also_when_resent(pair, connect, proxy_to, keys):
    primary, replica = pair
    proxy = await proxy_to(primary.url)
    runtime = await connect(proxy.url + "?wait_replicas=1", outage_timeout=600)
    dropped = proxy.drop_reply(b"\xa4mail")
    await runtime.store.backlog()  # a heartbeat that waits for the replica would hold the write up
    os.kill(replica.pid, signal.SIGSTOP)

    told = await pending(runtime.tell(Add(), COUNTER), 1.5)
    os.kill(replica.pid, signal.SIGCONT)
    await told

    assert dropped.done()
    assert await ask(replica.url, "XLEN", keys["MAILBOX"] + str(COUNTER)) == 1


async def test_reply_is_held_back_until_a_replica_has_its_commit(pair, connect):
    primary, replica = pair
    gate = await host_counters(await connect(primary.url))
    caller = await connect(primary.url + "?wait_replicas=1")
    call = asyncio.create_task(caller.send_message(Hold(), COUNTER))
    await eventually(lambda: gate.began)
    os.kill(replica.pid, signal.SIGSTOP)
    gate.opened.set()

    await pending(call, 1)
    os.kill(replica.pid, signal.SIGCONT)
    assert (await call).value == 1


async def test_sentinel_failover_after_a_crash_loses_nothing_that_waited_for_a_replica(
    pair, start_server, start_sentinel, connect
):
    primary, replica = pair
    _, url = await start_sentinel(primary, 2000)
    spare = await start_server(tcp=True, replica_priority=0)
    host, caller = [await connect(url + "&wait_replicas=1", outage_timeout=600) for _ in range(2)]
    gate = await host_counters(host)
    held = asyncio.create_task(caller.send_message(Hold(), COUNTER))
    load = Load(caller)
    await load.goes_on()

    await crash(primary)
    await answers(replica.url, "ROLE", containing="master")
    await replicate(spare, replica)

    await load.end()
    gate.opened.set()
    assert (await held).value == 1


async def test_planned_failover_is_followed_while_the_old_primary_still_answers(pair, start_sentinel, connect):
    primary, replica = pair
    sentinel, url = await start_sentinel(primary, 600_000)
    await ask(sentinel, "SENTINEL", "DEBUG", "PUBLISH-PERIOD", 600_000)  # so that it is slow to demote the old one
    with pytest.raises(BrokerUnavailable, match="correct the primary's name"):
        await connect(url.replace("/main", "/other"))
    with pytest.raises(BrokerUnavailable, match=r"redis\+sentinel://"):
        await connect(sentinel)
    await host_counters(runtime := await connect(url))
    assert await add(runtime) == 1
    await answers(sentinel, "CLIENT", "LIST", containing=" sub=1")

    await answers(sentinel, "SENTINEL", "FAILOVER", "main", containing="OK")

    async def moved():
        with suppress(RedisError):  # the promotion closes every connection, this one too
            clients = await ask(replica.url, "CLIENT", "LIST")
            return b"cmd=eval" in clients and b"ssub=2" in clients

    await eventually(moved)
    await runtime.store.backlog()
    await host_counters(fresh := await connect(replica.url))
    assert await add(fresh) == 2


async def test_any_cluster_node_will_do_and_a_moving_slot_loses_nothing(nodes, connect, keys):
    source, target = nodes
    host, caller = [await connect(node.tcp_url, outage_timeout=600) for node in (target, source)]
    gate = await host_counters(host)
    held = asyncio.create_task(caller.send_message(Hold(), COUNTER))
    load = Load(caller)
    await load.goes_on()

    slot = await ask(source.url, "CLUSTER", "KEYSLOT", keys.prefix)
    await ask(target.url, "CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
    await ask(source.url, "CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
    while some := await ask(source.url, "CLUSTER", "GETKEYSINSLOT", slot, 3):
        await ask(source.url, "MIGRATE", "127.0.0.1", target.port, "", 0, 60_000, "KEYS", *some)
        await asyncio.sleep(0.05)  # for batches to meet a slot that is half here and half there
    for node in (target, source):
        await ask(node.url, "CLUSTER", "SETSLOT", slot, "NODE", target.id)

    await load.end()
    gate.opened.set()
    assert (await held).value == 1
    assert await ask(source.url, "DBSIZE") == 0


async def test_cluster_failover_is_followed_when_the_node_in_the_url_dies(nodes, connect):
    primary, replica = nodes
    await ask(replica.url, "CLUSTER", "REPLICATE", primary.id)
    await in_sync(replica)
    await ask(primary.url, "SET", "anything", "so that the replica has an offset, and is listed")
    await answers(primary.url, "CLUSTER", "SLOTS", containing=replica.id)
    await host_counters(runtime := await connect(primary.tcp_url, outage_timeout=600))
    assert await add(runtime) == 1
    await ask(primary.url, "SET", "last", "")
    await answers(replica.url, "KEYS", "last", containing="last")

    await crash(primary)
    await ask(replica.url, "CLUSTER", "FAILOVER", "TAKEOVER")

    await eventually(runtime.store.processes)
    await host_counters(fresh := await connect(replica.tcp_url))
    assert await add(fresh) == 2
