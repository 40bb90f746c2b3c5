"""What goes wrong only on a busy gateway, each on a small scale."""

import asyncio
import socket
import time
from contextlib import ExitStack, asynccontextmanager

import uvloop

from orchestrations import App, Client
from runtime_core import InProcessRuntime
from tests.support.waiting import eventually
from tests.web.teams import PacedModel, problem, solo
from worker.gateway import app, server


def on_uvloop(test):
    """As the command runs. The loop takes its signal handlers with it."""
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(test())


@asynccontextmanager
async def own_server(*teams):
    async with InProcessRuntime() as runtime:
        if teams:
            await App("shop", teams).host(runtime)
        with server.listen("127.0.0.1", 0, None) as listener:
            address, gateway = listener.getsockname(), server.Server(app.create_app(runtime), listener)
            serving = asyncio.create_task(gateway.until_signal())
            await eventually(lambda: gateway.started)
            try:
                yield gateway, address, runtime
            finally:
                if not gateway.should_exit:
                    gateway.stop()
                await serving


def test_a_wave_of_clients_does_not_take_a_pass_of_the_loop_each():
    async def test():
        async with own_server() as (gateway, address, _):
            with ExitStack() as stack:
                for _ in range(64):
                    stack.enter_context(socket.create_connection(address))
                passes = 0
                while len(gateway.server_state.connections) < 64:
                    await asyncio.sleep(0)
                    passes += 1
        assert passes < 32

    on_uvloop(test)


def test_a_gateway_that_is_stopping_refuses_new_clients_while_it_finishes_a_request(monkeypatch):
    monkeypatch.setattr(server, "_GRACE", 600)

    async def test():
        async with own_server() as (gateway, address, _):
            with socket.create_connection(address) as unfinished, socket.socket() as late:
                unfinished.sendall(b"POST /v1/runs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n")
                await eventually(lambda: gateway.server_state.tasks)
                gateway.stop()
                await eventually(lambda: not any(each.is_serving() for each in gateway.servers))
                assert late.connect_ex(address) != 0

    on_uvloop(test)


def test_a_reader_that_has_stalled_is_dropped_at_the_end_with_no_error(monkeypatch, caplog):
    monkeypatch.setattr(server, "_GRACE", 0)

    async def test():
        with socket.socket() as reader:
            async with own_server(solo(PacedModel(["word " * 100_000]))) as (gateway, address, runtime):
                await (await Client(runtime).submit("solo", "Write.", run_id="r")).get()
                reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                reader.connect(address)
                [connection] = await eventually(lambda: gateway.server_state.connections)
                connection.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
                reader.sendall(b"GET /v1/runs/r/events HTTP/1.1\r\nHost: localhost\r\n\r\n")
                await eventually(lambda: connection.flow.write_paused)

    on_uvloop(test)
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []


async def test_a_busy_gateway_is_ready_unless_redis_is_silent(memory, serve, monkeypatch):
    monkeypatch.setattr(app, "_PROBE_TIMEOUT", 0.02)
    http = await serve(memory)

    async def behind_other_work(self):
        for _ in range(5):
            time.sleep(0.02)
            await asyncio.sleep(0)

    monkeypatch.setattr(type(memory.store), "processes", behind_other_work)
    assert (await http.get("/readyz")).status_code == 200
    monkeypatch.setattr(type(memory.store), "processes", lambda self: asyncio.Event().wait())
    assert problem(await http.get("/readyz")) == (503, "unavailable")
