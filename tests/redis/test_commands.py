"""`retinue doctor`, `workers` and `dead-letters`."""

import asyncio
import json
from dataclasses import dataclass

import pytest
from typer.testing import CliRunner

from orchestrations import App, Client, FunctionAgent, SequentialOrchestration
from runtime_core import AgentId, Limits, MessageContext, RoutedAgent, message_handler
from tests.redis.actors import COUNTER, Add, Hold, echo_app, host_counters
from tests.redis.servers import ask, free_port
from tests.support.waiting import eventually
from worker.cli import cli
from worker.exits import Exit

HOSTILE = "[bold]\x1b[2J"


@dataclass
class Order:
    note: str
    photo: bytes = b"\xff\x00"


class Shop(RoutedAgent):
    def __init__(self, handled):
        super().__init__("Takes orders once it has a list for them.")
        self.handled = handled

    @message_handler
    async def order(self, message: Order, ctx: MessageContext) -> None:
        if not self.handled:
            raise RuntimeError(f"closed {message.note}")
        self.handled.append(message.note)


@pytest.fixture
def retinue(namespace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(url, *words):
        words = [*words, "--redis", url, "--namespace", namespace]
        return asyncio.to_thread(CliRunner().invoke, cli, words, catch_exceptions=False)

    return run


@pytest.fixture
def doctor(retinue):
    async def doctor(url):
        result = await retinue(url, "doctor", "--json")
        findings = json.loads(result.stdout)["findings"]
        assert result.exit_code == any(finding["status"] == "problem" for finding in findings)
        return [f"{f['check']} {f['status']}: {f['detail']} {f['advice']}" for f in findings if f["status"] != "ok"]

    return doctor


@pytest.fixture
async def shop(redis_url, connect):
    """The notes that it has handled, and the ids of three dead letters."""
    runtime, handled = await connect(redis_url, limits=Limits(tries=1)), []
    await Shop.register(runtime, "shop", lambda: Shop(handled))
    for note in (HOSTILE, "second", "third"):
        await runtime.tell(Order(note), AgentId("shop", "a"))

    async def ids():
        letters = (await runtime.store.dead_letters()).items
        return len(letters) == 3 and [letter.id for letter in letters]

    return handled, await eventually(ids)


async def test_doctor_passes_a_healthy_fleet(start_server, connect, doctor, retinue):
    server = await start_server(maxmemory="1gb")
    await echo_app().host(await connect(server.url))

    assert await doctor(server.url) == []
    assert "AOF is on" in (await retinue(server.url, "doctor")).stdout


async def test_doctor_says_what_to_change_in_redis(start_server, doctor):
    server = await start_server(appendonly="no")
    await ask(server.url, "CONFIG", "SET", "maxmemory-policy", "volatile-lru", "maxmemory", 1)

    persistence, eviction, memory, *_ = await doctor(server.url)

    assert persistence.startswith("persistence problem") and "appendonly yes" in persistence
    assert eviction.startswith("eviction problem") and "noeviction" in eviction
    assert memory.startswith("memory problem") and "Raise `maxmemory`" in memory


async def test_doctor_reports_an_unreachable_redis_as_a_finding(doctor):
    [finding] = await doctor(f"redis://127.0.0.1:{free_port()}")

    assert finding.startswith("connection problem: Cannot use Redis")


async def test_doctor_names_agents_without_a_worker(redis_url, connect, doctor):
    runtime = await connect(redis_url)
    await echo_app().host_managers(runtime)
    run = await Client(runtime).submit("twice", "hi")

    async def asked():
        return (await run.status()).active

    await eventually(asked)

    assert [finding for finding in await doctor(redis_url) if finding.startswith("hosts")] == [
        "hosts problem: Mail waits for echo.a, which no process hosts. Start `retinue worker` with the app echo.",
        "hosts warning: No process hosts echo.b. Start `retinue worker` with the app echo.",
    ]


async def test_doctor_names_blocked_runs(redis_url, connect, doctor):
    old, new = await connect(redis_url), await connect(redis_url)
    await echo_app().host_agents(old)
    run = await Client(old).submit("twice", "hi", run_id="stuck")
    await App("echo", [SequentialOrchestration([FunctionAgent("a", str)], name="renamed")]).host_managers(new)

    async def blocked():
        return (await run.status()).state == "blocked"

    await eventually(blocked)

    assert any(finding.startswith("blocked problem: Blocked runs: stuck") for finding in await doctor(redis_url))


async def test_workers_shows_hosts_load_and_backlog(redis_url, connect, retinue):
    assert "No process hosts" in (await retinue(redis_url, "workers")).stdout
    runtime = await connect(redis_url, name=HOSTILE, concurrency=7)
    await host_counters(runtime)
    await runtime.tell(Hold(), COUNTER)
    await runtime.tell(Add(), AgentId("unhosted", "a"))

    async def busy():
        return (await runtime.store.processes())[0].busy

    await eventually(busy)
    shown = json.loads((await retinue(redis_url, "workers", "--json")).stdout)
    text = (await retinue(redis_url, "workers")).stdout

    assert [(p["name"], p["types"], p["busy"], p["slots"]) for p in shown["processes"]] == [
        (HOSTILE, ["counter"], 1, 7)
    ]
    assert [(q["type"], q["hosts"], q["ready"]) for q in shown["backlog"]] == [("counter", 1, 1), ("unhosted", 0, 1)]
    assert "[bold]\\x1b[2J" in text and "1/7" in text


async def test_dead_letters_are_listed_and_shown_as_text(redis_url, shop, retinue, doctor):
    _, ids = shop
    listed = await retinue(redis_url, "dead-letters", "--limit", "2")
    shown = (await retinue(redis_url, "dead-letters", "show", ids[0])).stdout
    as_json = json.loads((await retinue(redis_url, "dead-letters", "list", "--json")).stdout)["items"]

    assert [line.split()[0] for line in listed.stdout.splitlines()] == ["ID", *ids[:2]]
    rest = await retinue(redis_url, "dead-letters", "--after", listed.stderr.split()[-1])
    assert [line.split()[0] for line in rest.stdout.splitlines()] == ["ID", ids[2]]
    assert "closed [bold]\\x1b[2J" in listed.stdout and "closed [bold]\\x1b[2J" in shown
    assert [(letter["actor"], letter["message"]["note"]) for letter in as_json][:2] == [
        ("shop/a", HOSTILE),
        ("shop/a", "second"),
    ]
    assert "no dead letters" in (await retinue(redis_url, "dead-letters", "--type", "other")).stdout
    assert any(finding.startswith("dead-letters warning: 3 ") for finding in await doctor(redis_url))


async def test_dead_letters_are_dropped_and_redriven_once(redis_url, shop, retinue):
    handled, ids = shop
    handled.append("open")

    dropped = await retinue(redis_url, "dead-letters", "drop", "unknown", ids[0])
    redriven = await retinue(redis_url, "dead-letters", "redrive", "--all", "--json")
    again = await retinue(redis_url, "dead-letters", "redrive", ids[1])

    assert (dropped.exit_code, dropped.stdout) == (Exit.NOT_FOUND, "Dropped 1 dead letter.\n")
    assert "no dead letter 'unknown'" in dropped.stderr
    assert json.loads(redriven.stdout) == {"redriven": ids[1:]}
    assert again.exit_code == Exit.NOT_FOUND
    await eventually(lambda: handled == ["open", "second", "third"])


@pytest.mark.parametrize("words", ["drop", "drop x --all", "redrive x --type t", "show", "show unknown", "list x"])
async def test_unclear_dead_letter_command_is_one_line_and_changes_nothing(redis_url, shop, retinue, words):
    result = await retinue(redis_url, "dead-letters", *words.split())

    assert result.exit_code == (Exit.NOT_FOUND if "unknown" in words else Exit.ERROR)
    assert result.stderr.count("\n") == 1
    assert len(json.loads((await retinue(redis_url, "dead-letters", "--json")).stdout)["items"]) == 3
