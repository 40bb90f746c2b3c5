import asyncio
import contextvars
import inspect
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE, STDOUT

import pytest

from broker_redis import RedisRuntime
from orchestrations import App, Client, FunctionAgent, NotFound, SequentialOrchestration, SyncClient, workflow
from runtime_core import ConfigurationError, InProcessRuntime
from tests.support.waiting import eventually

CALLER = contextvars.ContextVar("caller", default="")


def make_app():
    @workflow()
    async def ask(flow, task: str) -> str:
        return (await flow.ask(task)).text

    shout = FunctionAgent("shouter", lambda messages: messages[-1].content.upper() + CALLER.get())
    return App("shop", [SequentialOrchestration([shout], name="shout"), ask])


@pytest.fixture(params=["memory", "redis"])
def client(request, redis_url, namespace):
    runtime = RedisRuntime(redis_url, namespace=namespace) if request.param == "redis" else InProcessRuntime()
    asyncio.run(make_app().host(runtime))
    with SyncClient(runtime, "shop") as client:
        yield client


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


async def test_it_has_all_that_the_async_client_and_handle_have(redis_runtime, redis_url, namespace):
    runtime = await redis_runtime()
    await make_app().host(runtime)
    client = Client(runtime)
    run = await client.submit("shout", "Hi.")
    with SyncClient(RedisRuntime(redis_url, namespace=namespace)) as sync:  # in a running loop, as in a notebook
        for original, blocking in [(client, sync), (run, sync.run(run.run_id))]:
            assert public(original) - public(blocking) == set(), "Add a line for each to _runs/client/sync.py"
            for name in public(type(original)):
                assert getattr(blocking, name).__wrapped__ is getattr(type(original), name)
    assert inspect.signature(SyncClient.submit) == inspect.signature(Client.submit)


def test_threads_share_one_client_and_none_leaves_its_context_behind(client):
    def shout(number):
        CALLER.set("leaked")
        return client.submit("shout", f"task {number}").get(timeout=60).content

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(shout, range(24))) == [f"TASK {number}" for number in range(24)]


def test_a_run_is_followed_answered_and_forked(client):
    run = client.submit("ask", "Which?")
    request = next(event.request for event in run.events() if event.request)
    with pytest.raises(TimeoutError, match="goes on"):
        run.get(timeout=0.01)
    client.run(run.run_id).answer(request.id, text="That.")
    assert [event.type for event in run.events()][-1] == "run_ended"
    assert str(run.get()) == "That."
    first = client.submit("shout", "a")
    first.get(timeout=60)
    assert first.fork(0, message="b").get(timeout=60).content == "B"
    with pytest.raises(NotFound):
        client.run("none")


def test_a_callback_can_use_the_client_unless_it_would_wait_for_itself(client):
    def person(request):
        return client.submit("shout", request.prompt).get(timeout=60).content

    async def async_person(request):
        return person(request)

    assert str(client.submit("ask", "which?", human_response_function=person).get(timeout=60)) == "WHICH?"
    with pytest.raises(ConfigurationError, match="plain `def`"):
        client.submit("ask", "which?", human_response_function=async_person).get(timeout=60)


def test_closing_ends_the_calls_that_wait(client):
    asked = threading.Event()
    run = client.submit("ask", "Which?", human_response_function=lambda request: asked.set())
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(run.get)
        assert asked.wait(60)
        client.close()
        for call in (waiting.result, run.status):
            with pytest.raises(ConfigurationError, match="has been closed"):
                call()


async def test_a_dropped_client_leaves_no_thread(redis_url, namespace):
    before = set(threading.enumerate())
    assert SyncClient(RedisRuntime(redis_url, namespace=namespace)).apps() == []
    await eventually(lambda: not any(each.name == "retinue-client" for each in set(threading.enumerate()) - before))


async def test_a_runtime_that_another_loop_uses_is_refused_and_left_open(runtime):
    with SyncClient(runtime) as client, pytest.raises(ConfigurationError, match="another event loop"):
        client.apps()
    assert await Client(runtime).apps() == []


FORKING = """
import gc, os, sys, threading
from broker_redis import RedisRuntime
from orchestrations import SyncClient

client = SyncClient(RedisRuntime(sys.argv[1], namespace=sys.argv[2]), "shop")
asking, early = client.submit("ask", "Which?"), client.submit("shout", "early")
request = next(event.request for event in asking.events() if event.request)
waiter = threading.Thread(target=lambda: print(asking.get(timeout=60)))
waiter.start()
for name in ("closes", "exits", "idles"):
    if os.fork() == 0:
        if name != "idles":
            print(client.submit("shout", name).get(timeout=60), early.get(timeout=60))
        gc.collect()
        if name != "exits":
            client.close()
        sys.exit()
    assert os.wait()[1] == 0
asking.answer(request.id, text="parent")
waiter.join()
"""


async def test_a_forked_process_gets_its_own_connection_and_spares_its_parents(redis_runtime, redis_url, namespace):
    await make_app().host(await redis_runtime())
    command = sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING, redis_url, namespace
    process = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=STDOUT)
    output, _ = await process.communicate()
    assert (output.decode().splitlines(), process.returncode) == (["CLOSES EARLY", "EXITS EARLY", "parent"], 0)
