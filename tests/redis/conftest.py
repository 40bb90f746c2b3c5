import asyncio
import sys
from contextlib import AsyncExitStack

import pytest

from broker_redis import LocalRedis, RedisRuntime
from broker_redis._keys import Keys
from tests.redis.actors import Add, Total
from tests.redis.meter import metered
from tests.redis.servers import DAY, free_port
from tests.support.fleet import Process
from tests.support.proxy import Proxy
from tests.support.redis_server import server_program


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def keys(namespace):
    return Keys(namespace)


@pytest.fixture
def start_server(stack):
    """Starts a server that the test may break. With `tcp`, it also has a `port` and a `tcp_url`."""

    async def start(*, tcp=False, **settings):
        config = {name.replace("_", "-"): str(value) for name, value in settings.items()}
        if tcp:
            config |= {"port": str(free_port()), "repl-diskless-sync-delay": "0"}
        server = await stack.enter_async_context(LocalRedis(config=config, program=await server_program()))
        if tcp:
            server.port, server.tcp_url = int(config["port"]), f"redis://127.0.0.1:{config['port']}"
        return server

    return start


@pytest.fixture
async def server(start_server):
    return await start_server()


@pytest.fixture
async def meter(server, stack, monkeypatch):
    """Measures each script that runs on `server`."""
    return await stack.enter_async_context(metered(server.url, monkeypatch))


@pytest.fixture
def proxy_to(stack):
    return lambda url: stack.enter_async_context(Proxy(url))


@pytest.fixture
def connect(stack, namespace):
    """Makes a started runtime on any URL. Unless a test is about leases, none may lapse on a slow machine."""

    async def connect(url, **options):
        runtime = RedisRuntime(url, **{"namespace": namespace, "lease": DAY, **options})
        runtime.add_message_types(Add, Total)
        stack.push_async_callback(runtime.close, timeout=0)
        await runtime.start()
        return runtime

    return connect


@pytest.fixture
def spawn(stack, namespace, pytestconfig):
    """Starts a real process that hosts the counters."""

    async def spawn(url, lease, *flags):
        command = sys.executable, "-m", "tests.redis.actors", url, namespace, str(lease), *flags
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
        process = Process(await asyncio.create_subprocess_exec(*command, cwd=pytestconfig.rootpath, **pipes))
        stack.push_async_callback(process.kill)
        return process

    return spawn
