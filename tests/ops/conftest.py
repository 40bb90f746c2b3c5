import pytest

from orchestrations import Client
from tests.ops.held_app import app


@pytest.fixture
async def coordinator(redis_runtime):
    """The app's coordinator, in the test's own process."""
    runtime = await redis_runtime()
    await app.host_managers(runtime)
    return runtime


@pytest.fixture
def client(coordinator):
    return Client(coordinator, "shop")
