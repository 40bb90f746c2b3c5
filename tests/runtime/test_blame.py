"""Messages that kill their process, beside slow bystanders, on a virtual clock. Real processes are in tests/ops."""

import asyncio
import logging
import os
import random
from contextlib import nullcontext
from contextvars import Context
from functools import partial

import pytest

from runtime_core import AgentId, BaseAgent, Limits, Runtime
from runtime_core._memory import MemoryNamespace
from runtime_core.internal import running, waiting_for_provider
from tests.runtime.simulation import Link, simulate

SEEDS = range(int(os.environ.get("BLAME_SEEDS", 1)))
SLOW = 60  # seconds that a bystander takes
NOTICED, RESTARTED = 1.0, 1.5  # seconds after a death
PLACES = {
    "tool": partial(running, "the tool 'work'"),
    "model": partial(waiting_for_provider, "the model 'small'"),
    "handler": nullcontext,
}


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.CRITICAL, "retinue.runtime")


class Job(BaseAgent):
    def __init__(self, fleet):
        super().__init__()
        self.fleet = fleet

    async def on_message_impl(self, message, ctx):
        place, seconds, kills = message
        async with PLACES[place]():
            await asyncio.sleep(seconds)
            if kills:
                self.fleet.kill(self.runtime)
                await asyncio.Event().wait()


class Fleet:
    """Hosts that are restarted when they die."""

    def __init__(self, seed, limits=None):
        random.seed(seed)
        self.random, self.space, self.limits = random.Random(seed), MemoryNamespace(), limits
        self.hosts, self.deaths, self.tasks = [], [], []
        self.client = self.runtime()
        self.now = asyncio.get_running_loop().time

    def background(self, work):
        self.tasks.append(asyncio.create_task(work, context=Context()))

    def runtime(self):
        options = {"instances": 4, "intervention_handlers": None, "name": "simulated"}
        return Runtime(Link(self), concurrency=100, limits=self.limits, **options)

    async def add_host(self):
        self.hosts.append(host := self.runtime())
        await host.register_factory("job", partial(Job, self))
        await host.start()

    def kill(self, host):
        if host in self.hosts:
            self.hosts.remove(host)
            self.deaths.append(self.now())
            host._broker.freeze()
            for turn in host._engine.turns.values():
                turn.interrupt("lost")
            self.background(self.replace(host))

    async def replace(self, host):
        await asyncio.sleep(NOTICED)
        self.space.evict(host._broker, crashed=True)
        await asyncio.sleep(RESTARTED - NOTICED)
        await self.add_host()

    async def submit(self, jobs):
        await asyncio.gather(*(self.client.tell(job, AgentId("job", key)) for key, job in jobs.items()))

    async def letters_at_the_end(self):
        async with asyncio.timeout(3600):
            while self.space.mailboxes:
                await asyncio.sleep(1)
        return {letter.actor.key: letter for letter in (await self.client.store.dead_letters()).items}


async def beside_bystanders(seed, hosts, bystanders, guilty, limits=None):
    fleet = Fleet(seed, limits)
    for _ in range(hosts):
        await fleet.add_host()
    await fleet.submit({f"innocent{n}": [place, SLOW, False] for n, place in enumerate(bystanders)})
    await fleet.submit({f"guilty{n}": [*how, True] for n, how in enumerate(guilty)})
    letters = await fleet.letters_at_the_end()
    assert letters.keys() == {f"guilty{n}" for n in range(len(guilty))}
    return letters, fleet.deaths, fleet.now() - fleet.deaths[-1] - SLOW


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("hosts", [1, 2])
@pytest.mark.parametrize("place", ["model", "tool"])
@pytest.mark.parametrize("guilty", [1, 2])
def test_only_the_guilty_fail_and_soon_and_bystanders_then_run_side_by_side(seed, hosts, place, guilty):
    letters, deaths, delay = simulate(beside_bystanders(seed, hosts, [place] * 40, [("tool", 0)] * guilty))
    assert all(letter.error.endswith("in the tool 'work'.") for letter in letters.values())
    assert deaths[-1] < 50
    assert delay < 10


@pytest.mark.parametrize("seed", SEEDS)
def test_code_that_takes_its_time_to_kill_is_found_too(seed):
    letters, _, _ = simulate(beside_bystanders(seed, 2, ["tool", "model", "handler"] * 7, [("handler", 5)]))
    assert letters["guilty0"].error.endswith("in the handler of 'job'.")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_model_client_that_kills_is_found_in_the_end_and_frames_nobody(seed):
    letters, _, _ = simulate(beside_bystanders(seed, 1, ["tool", "model"], [("model", 0.3)]))
    assert letters["guilty0"].error.endswith("in the wait for the model 'small'.")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_bystander_outlasts_any_number_of_guilty_messages(seed):
    _, deaths, _ = simulate(beside_bystanders(seed, 2, ["tool"] * 3, [("tool", n / 10) for n in range(12)]))
    assert len(deaths) >= 30


@pytest.mark.parametrize("crashes", [2, 3, 4, 6, 9])
def test_a_lone_message_is_a_dead_letter_at_the_limit(crashes):
    letters, deaths, _ = simulate(beside_bystanders(0, 1, [], [("tool", 0.1)], Limits(crashes=crashes)))
    assert letters["guilty0"].crashes == len(deaths) == crashes


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("place", ["model", "tool"])
def test_processes_that_are_killed_from_outside_convict_nobody(seed, place):
    async def scenario():
        fleet = Fleet(seed)
        await fleet.add_host()
        await fleet.submit({f"innocent{n}": [place, SLOW, False] for n in range(10)})
        for _ in range(20):
            await asyncio.sleep(fleet.random.uniform(2, 30))
            fleet.kill(fleet.hosts[0])
        return await fleet.letters_at_the_end()

    assert simulate(scenario()) == {}
