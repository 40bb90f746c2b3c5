"""Any sequence of operations gives the same results on Redis as in memory, whose promises the simulation checks."""

import asyncio
import uuid
from contextlib import AsyncExitStack

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from runtime_core import RetinueError
from runtime_core import _writes as w
from runtime_core._broker import PENDING, HandBack
from tests.runtime.rig import rigs


def tuples_of(cls, *fields):
    return st.tuples(*fields).map(lambda values: cls(*values))


SCOPES, ACTORS, MARKS = ["a", "b"], ["cart/a", "cart/a/x", "till/a", "till/b"], ["a/job", "b/job"]
one_of = st.sampled_from
scopes, actors, ids = one_of(SCOPES), one_of(ACTORS), one_of(["1", "2"])
data, tags = st.binary(min_size=1, max_size=2), one_of([{}, {"t": "x"}, {"t": "y"}])
marks, dedupe = st.lists(one_of(MARKS), max_size=1), one_of(["", "", "once", "twice"])
mail = tuples_of(w.Mail, actors, data, marks, dedupe)
writes = st.lists(
    st.one_of(
        mail,
        tuples_of(w.Broadcast, st.just("news"), scopes, data, marks, dedupe, actors),
        tuples_of(w.CallReply, st.just(""), actors, st.just("c:1"), data),
        tuples_of(w.Add, scopes, st.just("sums"), one_of(["k", "l"]), one_of([{"n": 1}, {"n": -2, "m": 0.1}])),
        tuples_of(w.Append, scopes, st.just("log"), data, st.just(0)),
        tuples_of(w.Put, st.just("note"), ids, one_of(["", *SCOPES]), tags, data),
        tuples_of(w.Remove, st.just("note"), ids),
        tuples_of(w.Cancel, one_of(MARKS)),
        tuples_of(w.OpenScope, scopes),
        tuples_of(w.Route, scopes, one_of(["", "acme", "bolt"])),
        tuples_of(w.DeleteScope, scopes),
        tuples_of(w.SetState, actors, data),
        tuples_of(w.Subscribe, one_of(["type/news/cart", "prefix/ne/cart", "prefix/n/till"]), st.booleans()),
    ),
    max_size=3,
)
guards = tuples_of(
    w.Guard, st.lists(tuples_of(w.Require, st.just("note"), ids, tags, st.booleans()), max_size=1), marks
)


class Brokers(RuleBasedStateMachine):
    """Leases are never forgotten, so commits come from stale owners too, and come twice."""

    def __init__(self, url):
        super().__init__()
        self.runner, self.stack, self.leases = asyncio.Runner(), AsyncExitStack(), []
        opening = (rigs(kind, url, f"test-{uuid.uuid4().hex}") for kind in ("memory", "redis"))
        self.rigs = [self.runner.run(self.stack.enter_async_context(each))[0] for each in opening]

    def teardown(self):
        with self.runner:
            self.runner.run(self.stack.aclose())

    def agree(self, operation):
        async def result(side):
            try:
                return await operation(self.rigs[side].broker, side)
            except RetinueError as error:
                return type(error)

        assert self.runner.run(result(0)) == self.runner.run(result(1))

    def as_holder(self, age, operation):
        leases = self.leases[-1 - age % len(self.leases)]
        self.agree(lambda broker, side: operation(broker, leases[side]))

    def unclaimed(self):
        return sum(not box.token for box in self.rigs[0].broker.namespace.mailboxes.values())

    @rule(actor=actors, envelope=data, marks=marks)
    def tell(self, actor, envelope, marks):
        self.agree(lambda broker, _: broker.write(w.Guard(), [w.Mail(actor, envelope, marks)], admit=True))

    @rule(guard=guards, writes=writes)
    def write(self, guard, writes):
        self.agree(lambda broker, _: broker.write(guard, writes, admit=False))

    @precondition(unclaimed)
    @rule()
    def claim(self):
        count = self.unclaimed()
        sides = [
            sorted(self.runner.run(rig.claim_all(count)), key=lambda claim: claim.lease.actor) for rig in self.rigs
        ]
        for memory, redis in zip(*sides, strict=True):
            assert memory[1:] == redis[1:]
            assert (memory.lease.actor, list(memory.lease.marks)) == (redis.lease.actor, redis.lease.marks)
            self.leases.append((memory.lease, redis.lease))

    @precondition(lambda self: self.leases)
    @rule(age=st.integers(0, 3), entry=one_of([{"s:1": b"1"}, {"c:1": PENDING}]), writes=writes)
    def progress(self, age, entry, writes):
        self.as_holder(age, lambda broker, lease: broker.progress(lease, entry, writes))

    @precondition(lambda self: self.leases)
    @rule(age=st.integers(0, 3), state=st.none() | data, writes=writes)
    def commit(self, age, state, writes):
        self.as_holder(age, lambda broker, lease: finished(broker.commit(lease, state, writes)))

    @precondition(lambda self: self.leases)
    @rule(age=st.integers(0, 3), failed=st.booleans(), forget=one_of([(), ("c:1",)]))
    def release(self, age, failed, forget):
        self.as_holder(
            age, lambda broker, lease: finished(broker.release(lease, HandBack(failed=failed, forget=forget)))
        )

    @invariant()
    def the_same_is_stored(self):
        async def log(broker, scope):
            return dict(await broker.read_log(scope, "log", 0, 100, False))

        async def documents(broker, tags):
            return [each[:3] for each in (await broker.documents("note", tags, "", 10, False))[0]]

        self.agree(
            lambda broker, _: asyncio.gather(
                *(read(actor) for actor in ACTORS for read in (broker.state, broker.journal)),
                *(log(broker, scope) for scope in SCOPES),
                *(broker.counters(scope, "sums") for scope in SCOPES),
                *(documents(broker, tags) for tags in ({}, {"t": "x"})),
            )
        )


async def finished(operation):
    await operation


def test_redis_and_memory_agree_on_any_sequence_of_operations(redis_url):
    options = settings(
        max_examples=25,
        stateful_step_count=30,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],  # to shrink a failure takes minutes
    )
    run_state_machine_as_test(lambda: Brokers(redis_url), settings=options)
