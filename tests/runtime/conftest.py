from contextlib import AsyncExitStack

import pytest

from broker_redis import RedisRuntime
from runtime_core import Limits, Runtime
from runtime_core._memory import MemoryBroker, MemoryNamespace
from tests.runtime.rig import rigs


@pytest.fixture(params=["memory", "redis"])
def broker_kind(request):
    return request.param


@pytest.fixture
async def process(broker_kind, redis_url, namespace):
    """Makes started runtimes that share one namespace, on each broker."""
    space = MemoryNamespace()
    async with AsyncExitStack() as stack:

        async def make(*, limits=None, concurrency=100):
            options = {"limits": limits or Limits(), "concurrency": concurrency, "intervention_handlers": None}
            if broker_kind == "redis":
                runtime = RedisRuntime(redis_url, namespace=namespace, **options)
            else:
                runtime = Runtime(MemoryBroker(space), instances=None, name=None, **options)
            stack.push_async_callback(runtime.close, timeout=0)
            await runtime.start()
            return runtime

        make.space = space
        yield make


@pytest.fixture
async def pair(broker_kind, redis_url, namespace):
    async with rigs(broker_kind, redis_url, namespace, 2) as pair:
        yield pair


@pytest.fixture
def rig(pair):
    return pair[0]
