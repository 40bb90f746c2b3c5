"""To repeat a failure, run the test whose id is its seed. SIMULATION_SEEDS sets how many there are."""

import logging
import os
from dataclasses import replace

import pytest

from runtime_core import AgentId
from runtime_core._engine import Engine
from runtime_core._journal import _TurnEffects
from runtime_core._memory import MemoryNamespace
from tests.runtime.simulation import LIMITS, World, simulate

SEEDS = range(int(os.environ.get("SIMULATION_SEEDS", 30)))
ORDERS = {key: [f"{key}{n}" for n in range(8)] for key in "abcde"}


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.CRITICAL, "retinue.runtime")


async def keeps_its_promises(seed):
    world = World(seed)
    client = await world.run(ORDERS)
    for key, orders in ORDERS.items():
        for type in world.TYPES:
            state = await client.agent_save_state(AgentId(type, key))
            assert state.get("handled") == orders, f"seed {seed}: {type}/{key} must handle each order once, in order"
        assert [entry for _, entry in await client.store.read_log(key, "sales")] == orders, f"seed {seed}: the log"
    assert not world.repeated, f"seed {seed}: recorded steps ran again"
    assert not (await client.store.dead_letters()).items, f"seed {seed}: dead letters"
    return world.faults, world.random.random()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold_under_crashes_freezes_drains_and_duplicates(seed):
    simulate(keeps_its_promises(seed))


def test_a_seed_always_gives_the_same_history():
    faults, last = simulate(keeps_its_promises(0))
    assert set(+faults) == {"kill", "freeze", "drain"}, "each kind of fault must meet a turn in flight"
    assert simulate(keeps_its_promises(0)) == (faults, last)


def without_the_lease_check(monkeypatch):
    owned = MemoryNamespace.owned
    monkeypatch.setattr(
        MemoryNamespace, "owned", lambda self, lease: self.mailboxes.get(lease.actor) or owned(self, lease)
    )


def without_recorded_steps(monkeypatch):
    on_claim = Engine.on_claim

    def forgetful(self, claim):
        on_claim(self, claim._replace(journal={k: v for k, v in claim.journal.items() if not k.startswith("s:")}))

    monkeypatch.setattr(Engine, "on_claim", forgetful)


def without_recorded_messages(monkeypatch):
    monkeypatch.setattr(_TurnEffects, "_name", lambda *args: os.urandom(8).hex())


def without_deduplication(monkeypatch):
    monkeypatch.setattr(MemoryNamespace, "_repeats", lambda self, dedupe: False)


@pytest.mark.parametrize(
    "sabotage", [without_the_lease_check, without_recorded_steps, without_recorded_messages, without_deduplication]
)
def test_the_simulation_fails_without_a_safeguard(sabotage, monkeypatch):
    sabotage(monkeypatch)
    with pytest.raises(AssertionError, match=r"seed \d+"):
        for seed in range(30):
            simulate(keeps_its_promises(seed))


async def buried_beside_a_poison_message(seed):
    world = World(seed, replace(LIMITS, crashes=6))
    client = await world.run({"x": ["poison", "x1"], **ORDERS}, faults=False)
    assert await client.agent_save_state(AgentId("outcomes", "x")) == {"handled": ["poison failed", "x1"]}
    return [(letter.message, letter.crashes) for letter in (await client.store.dead_letters()).items]


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_a_message_that_kills_its_process_is_the_only_dead_letter(seed):
    assert simulate(buried_beside_a_poison_message(seed)) == [("poison", 6)]


async def suspects_that_call_each_other():
    world = World(0, replace(LIMITS, crashes=6, call_timeout=1000))
    claim = world.space.claim

    def suspected(type, holder):
        found = claim(type, holder)
        return found and found._replace(crashes=3)

    world.space.claim = suspected
    client = await world.run({"a": ["a0"], "b": ["b0"], "c": ["c0"]}, faults=False)
    return await client.agent_save_state(AgentId("bank", "a"))


def test_a_suspect_does_not_keep_out_the_suspect_that_it_waits_for():
    assert simulate(suspects_that_call_each_other()) == {"handled": ["a0"]}
