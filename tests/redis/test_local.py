"""The private server."""

import asyncio
import stat
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from broker_redis import LocalRedis
from runtime_core import BrokerUnavailable
from tests.redis.servers import ask, crash, info
from tests.support.waiting import eventually

PARENT = """
import asyncio, sys
from broker_redis import LocalRedis

async def main():
    async with LocalRedis(*sys.argv[1:]) as server:
        print(server.pid, server.url, flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


async def test_it_has_aof_on_and_is_closed_to_others(tmp_path):
    async with LocalRedis(tmp_path / "data") as server:
        socket = Path(server.url.removeprefix("unix://"))

        assert (await info(server.url, "persistence"))["aof_enabled"] == 1
        assert psutil.Process(server.pid).net_connections("inet") == []
        modes = [stat.S_IMODE(path.stat().st_mode) for path in (socket, socket.parent, tmp_path / "data")]
        assert modes == [0o600, 0o700, 0o700]
    assert not socket.exists()


async def test_it_restarts_with_its_data_in_a_folder_of_any_name(tmp_path):
    folder = tmp_path / ('it\'s a "long" näme ' * 8)
    async with LocalRedis(folder, config={"appendfsync": "always"}) as server:
        await ask(server.url, "SET", "kept", "yes")
        await crash(server)
    async with LocalRedis(folder) as server:
        assert await ask(server.url, "GET", "kept") == b"yes"


async def test_second_start_on_one_folder_is_refused_and_harms_nothing(tmp_path):
    async with LocalRedis(tmp_path) as first:
        second = LocalRedis(tmp_path)
        for refused in await asyncio.gather(second.__aenter__(), first.start(), return_exceptions=True):
            assert isinstance(refused, BrokerUnavailable)
            assert "already running" in str(refused)
        assert second.running
        assert await ask(first.url, "PING") == b"PONG"


@pytest.mark.parametrize("kept", [True, False])
async def test_it_never_outlives_its_parent(tmp_path, temporary, kept):
    folder = [tmp_path / "data"] if kept else []
    parent = await asyncio.create_subprocess_exec(sys.executable, "-c", PARENT, *folder, stdout=asyncio.subprocess.PIPE)
    try:
        pid, url = (await parent.stdout.readline()).decode().split()
        server = psutil.Process(int(pid))
        family = [server, *server.children()]
        await ask(url, "SET", "kept", "yes")
    finally:
        parent.kill()
        await parent.wait()

    await eventually(lambda: all(map(ended, family)))
    assert list(temporary.iterdir()) == []
    if kept:
        async with LocalRedis(*folder) as again:
            assert await ask(again.url, "GET", "kept") == b"yes"


async def test_it_leaves_no_temporary_folder(temporary):
    LocalRedis()
    async with LocalRedis():
        assert len(list(temporary.iterdir())) == 1
    with pytest.raises(BrokerUnavailable, match="did not start"):
        await LocalRedis(config={"no-such-setting": "1"}).__aenter__()

    assert list(temporary.iterdir()) == []


async def test_folder_that_cannot_be_made_is_one_clear_error(tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(BrokerUnavailable, match="use a writable folder"):
        await LocalRedis(tmp_path / "file").start()
