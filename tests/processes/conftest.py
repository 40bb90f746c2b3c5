import asyncio
import json
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from orchestrations import Client
from tests.processes.desk import make_app
from worker.cli import cli


@pytest.fixture
async def desk(redis_runtime):
    """The test app, hosted in this process on Redis."""
    runtime, paid, broken = await redis_runtime(), [], [True]
    await make_app(paid, broken).host(runtime)
    return SimpleNamespace(client=Client(runtime, "desk"), paid=paid, broken=broken)


@pytest.fixture
def retinue(redis_url, namespace, tmp_path, monkeypatch):
    """Runs a command in a thread, which spares the second that a process costs."""
    monkeypatch.chdir(tmp_path)
    env = {"RETINUE_REDIS_URL": redis_url, "RETINUE_NAMESPACE": namespace}

    async def retinue(*words, input=None, code=0):
        done = await asyncio.to_thread(CliRunner().invoke, cli, words, input=input, env=env, catch_exceptions=False)
        assert done.exit_code == code, done.output
        lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{") and line.endswith("}")]
        return SimpleNamespace(out=done.stdout, err=done.stderr, lines=lines, json=lines[0] if lines else None)

    return retinue
