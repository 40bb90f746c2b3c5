"""Tools on real MCP server processes."""

import asyncio
import os
import signal
import socket
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest

from orchestrations import ChatAgent, MCPServer, RunFailed
from orchestrations.testing import ScriptedModel, call
from runtime_core import ConfigurationError
from tests.support.waiting import eventually, next_event

COMMAND = [sys.executable, Path(__file__).with_name("mcp_server.py")]


def last(request):
    return request.messages[-1].content


async def test_agents_share_a_stdio_server_and_carry_on_after_it_is_killed(answer):
    pids = []

    def kill(request):
        pids.append(int(last(request)))
        os.kill(pids[0], signal.SIGKILL)
        return call("pid")

    server = MCPServer(command=COMMAND)
    first = ChatAgent("first", model=ScriptedModel(call("pid"), kill, last), tools=[server])
    second = ChatAgent("second", model=ScriptedModel(call("pid"), last), tools=[server])
    successor = int(await answer(first, second))
    assert successor != pids[0]
    assert f"first: {successor}" == last(second.model.requests[0])
    await server.close()
    assert not psutil.pid_exists(successor)


async def test_filtering_approval_errors_and_calls_that_must_not_repeat(start, tmp_path):
    options = {"only": ["files.read", "crash"], "requires_approval": ["crash"], "repeatable": False}
    server = MCPServer(command=COMMAND, env={"OWNER": "us and hunter2"}, prefix="x_", **options)
    read = call("x_files_read", name="notes")
    model = ScriptedModel(read, call("x_crash", tally=str(tmp_path / "tally")), read, "Done.")
    run = await start(ChatAgent("a", model=model, tools=[server]))
    request = (await next_event(run, "request")).request
    assert (request.tool, (tmp_path / "tally").exists()) == ("x_crash", False)
    await run.answer(request.id, approve=True)
    await run.get()
    assert [spec.name for spec in model.requests[0].tools] == ["x_crash", "x_files_read"]
    before, crashed, after = map(last, model.requests[1:])
    assert before == after
    assert before.startswith("Error: ") and before.endswith("No notes for us and ***.")
    assert model.requests[0].tools[1].parameters["properties"]["lines"]["items"] == {"type": "integer"}
    assert "may or may not have taken effect" in crashed
    assert (tmp_path / "tally").read_text() == "x"


@asynccontextmanager
async def listening(port):
    def accepts():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process = await asyncio.create_subprocess_exec(*COMMAND, str(port))
    try:
        await eventually(accepts)
        yield process
    finally:
        process.kill()
        await process.wait()


async def test_an_http_server_gets_its_headers_and_may_restart(answer, unused_tcp_port):
    url = f"http://127.0.0.1:{unused_tcp_port}/mcp"
    model = ScriptedModel(call("header", name="x-team"), last, call("pid"), last)
    agent = ChatAgent("a", model=model, tools=[MCPServer(url=url, headers={"X-Team": "blue\n"})])
    async with listening(unused_tcp_port):
        assert await answer(agent) == "blue"
    async with listening(unused_tcp_port) as process:
        assert await answer(agent) == str(process.pid)
        with pytest.raises(RunFailed, match="has no tool crsh: it has crash"):
            await answer(ChatAgent("a", model=model, tools=[MCPServer(url=url, requires_approval=["crsh"])]))


async def test_a_server_that_cannot_start_is_named_without_its_arguments(answer, tmp_path):
    server = MCPServer(command=[tmp_path / "absent", "--token", "hunter2"])
    with pytest.raises(RunFailed, match="Cannot connect to the MCP server absent") as raised:
        await answer(ChatAgent("a", model=ScriptedModel(), tools=[server]))
    assert "hunter2" not in str(raised.value)


def test_a_variable_that_is_not_set_is_named():
    with pytest.raises(ConfigurationError, match="TOKEN in the env of an MCPServer is None"):
        MCPServer(command=COMMAND, env={"TOKEN": None})
