from contextlib import AsyncExitStack

import pytest

from orchestrations import App, Client, SequentialOrchestration
from orchestrations._agents import model_call
from runtime_core import InProcessRuntime
from tests.models.providers import Provider


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(model_call, "_FIRST_BACKOFF", 0.002)


@pytest.fixture
async def start():
    """Submits a task to agents in sequence, in memory: for what does not depend on the broker."""
    async with AsyncExitStack() as stack:

        async def start(*agents, task="Go.", **options):
            runtime = InProcessRuntime()
            stack.push_async_callback(runtime.close, timeout=0)
            await runtime.start()
            await App("test", [SequentialOrchestration(agents, name="s")]).host(runtime)
            start.client = Client(runtime, "test")
            return await start.client.submit("s", task, **options)

        yield start


@pytest.fixture
def answer(start):
    async def answer(*agents, **options):
        return (await (await start(*agents, **options)).get()).content

    return answer


@pytest.fixture
async def serve():
    async with AsyncExitStack() as stack:

        async def serve(*script, kind=Provider, **options):
            return await stack.enter_async_context(kind(*script, **options))

        yield serve
