import asyncio
import os
import shutil
from contextlib import AsyncExitStack

import httpx2
import pytest
from playwright.async_api import async_playwright, expect

from orchestrations import App
from runtime_core import InProcessRuntime
from worker.gateway.app import create_app
from worker.gateway.server import Server, listen


@pytest.fixture
async def serve():
    """Starts a gateway on a loopback port, and returns an HTTP client of it."""
    async with AsyncExitStack() as stack:

        async def serve(runtime, token=None, **options):
            server = Server(
                create_app(runtime, token=token, **options), stack.enter_context(listen("127.0.0.1", 0, token))
            )
            serving = asyncio.create_task(server.until_stopped())
            stack.push_async_callback(asyncio.wait, [serving])
            stack.callback(server.stop)
            return await stack.enter_async_context(httpx2.AsyncClient(base_url=server.url, timeout=60, trust_env=False))

        yield serve


@pytest.fixture
async def memory():
    runtime = InProcessRuntime()
    await runtime.start()
    yield runtime
    await runtime.close(timeout=0)


@pytest.fixture
def gateway(memory, serve):
    """Hosts orchestrations as the app `shop`, behind a gateway."""

    async def gateway(*orchestrations, token=None):
        await App("shop", orchestrations).host(memory)
        return await serve(memory, token)

    return gateway


@pytest.fixture
async def page():
    """A page in Chromium. A script error or a breach of the content security policy fails the test."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("The dashboard's tests need Chromium on PATH.")
    expect.set_options(timeout=60_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program)
        page, errors = await browser.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        yield page
        await browser.close()
    assert errors == []
