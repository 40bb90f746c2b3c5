"""A fleet on the in-memory broker and a virtual clock, whose faults all follow from one seed."""

import asyncio
import random
import selectors
from collections import Counter
from functools import partial

from runtime_core import AgentId, BaseAgent, Limits, RetinueError, Runtime, TopicId, TypeSubscription
from runtime_core._memory import MemoryBroker, MemoryNamespace

LEASE = 0.5
LIMITS = Limits(tries=100, retry_delay=0.05, crashes=100, call_timeout=1e6)


class VirtualLoop(asyncio.SelectorEventLoop):
    """Where it would sleep, it moves its clock."""

    now = 0.0

    def __init__(self):
        loop = self

        class Selector(selectors.SelectSelector):
            def select(self, timeout=None):
                assert timeout is not None, "Every task waits, and no timer is set."
                loop.now += timeout
                return []

        super().__init__(Selector())

    def time(self):
        return self.now


class Link(MemoryBroker):
    """A process's slow, ordered connection. While it is `cut`, nothing passes either way."""

    def __init__(self, world):
        super().__init__(world.space)
        self.world, self.cut = world, False
        self.outgoing = asyncio.Queue()
        self.open_again = asyncio.Event()
        self.pump = asyncio.create_task(self.carry())

    def _perform(self, transition):
        self.outgoing.put_nowait((transition, done := asyncio.get_running_loop().create_future()))
        return done

    async def travel(self):
        await asyncio.sleep(self.world.random.uniform(0, 0.01))
        while self.cut:
            await self.open_again.wait()

    async def carry(self):
        while True:
            transition, done = await self.outgoing.get()
            await self.travel()
            try:
                result, settle = transition(), done.set_result
            except RetinueError as error:
                result, settle = error, done.set_exception
            await self.travel()  # a process that dies here never hears that its write had its effect
            if not done.done():
                settle(result)

    def _claim(self):
        if self.cut:
            self._polling = False
        else:
            super()._claim()

    def signal(self, deliver):
        async def later():
            await self.travel()
            MemoryBroker.signal(self, deliver)

        self.world.background(later())

    def freeze(self):
        self.cut = True
        self.open_again.clear()

    def thaw(self, lost):
        self.cut = False
        self.open_again.set()
        for token in lost:
            self.signal(lambda listener, token=token: listener.on_lost(token))
        self.poll()


class Account(BaseAgent):
    """Its state lists the orders that it has handled. Each takes steps, a call, a tell and a publish."""

    def __init__(self, world):
        super().__init__()
        self.world, self.handled = world, []

    async def on_message_impl(self, order, ctx):
        world = self.world
        self.handled.append(order)
        if order.startswith("poison") and self.type == "shop":
            world.kill(self.runtime)
        await asyncio.sleep(world.random.uniform(0, 0.05))
        if self.type == "shop":
            ctx.tell(order, AgentId("early", self.id.key))
            await asyncio.gather(*(ctx.step(name, lambda n=name: world.work(self, order, n)) for name in "ab"))
            assert await self.send_message(order, AgentId("bank", self.id.key)) == f"paid {order}"
            await self.publish_message(order, TopicId("sold", self.id.key))
            ctx.effects.append(self.id.key, "sales", order)
            if world.random.random() < 0.15:
                raise OSError
        return f"paid {order}"

    async def save_state(self):
        return {"handled": self.handled}

    async def load_state(self, state):
        self.handled = state["handled"]


class Space(MemoryNamespace):
    """Notes every step that reaches a journal."""

    def __init__(self):
        super().__init__()
        self.recorded = set()

    def apply(self, writes):
        for box in self.mailboxes.values():
            self.recorded.update((box.mail[0].envelope, name) for name in box.journal)
        super().apply(writes)


class World:
    TYPES = ("shop", "early", "bank", "audit", "outcomes")

    def __init__(self, seed, limits=LIMITS):
        random.seed(seed)  # the engine's jitter
        self.random, self.limits, self.space = random.Random(seed), limits, Space()
        self.hosts, self.tasks, self.repeated, self.faults = [], [], [], Counter()

    def background(self, work):
        self.tasks.append(task := asyncio.create_task(work))
        return task

    def runtime(self):
        options = {"instances": 4, "intervention_handlers": None, "name": "simulated"}
        return Runtime(Link(self), concurrency=4, limits=self.limits, **options)

    async def add_host(self):
        host = self.runtime()
        for type in self.TYPES:
            await host.register_factory(type, partial(Outcomes if type == "outcomes" else Account, self))
        await host.start()
        self.hosts.append(host)

    async def work(self, agent, order, name):
        box = self.space.mailboxes.get(str(agent.id))
        owner = box and box.holder is agent.runtime._broker and not box.holder.cut
        turn = agent.runtime._turn()
        if owner and box.token == turn.claim.lease.token and (box.mail[0].envelope, f"s:{name}") in self.space.recorded:
            self.repeated.append((order, name))
        await asyncio.sleep(self.random.uniform(0, 0.05))

    def kill(self, host):
        if host in self.hosts:
            self.hosts.remove(host)
            host._broker.freeze()
            self.background(self.replace(host))

    async def replace(self, host):
        await asyncio.sleep(LEASE)
        self.space.evict(host._broker, crashed=True)
        await self.add_host()

    async def freeze(self, host):
        host._broker.freeze()
        await asyncio.sleep(LEASE)
        lost = self.space.evict(host._broker, crashed=True)
        await asyncio.sleep(self.random.uniform(0, 0.2))
        host._broker.thaw(lost)
        self.hosts.append(host)

    async def drain(self, host):
        await host.stop(timeout=self.random.uniform(0, 0.05))
        await self.add_host()

    async def disturb(self):
        for fault in self.random.sample(["kill", "freeze", "drain"] * 4, 12):
            await asyncio.sleep(self.random.uniform(0.02, 0.4))
            if self.hosts:
                host = max(self.hosts, key=lambda host: (bool(host._engine.turns), self.random.random()))
                self.faults[fault] += bool(host._engine.turns)
                if fault == "kill":
                    self.kill(host)
                else:
                    self.hosts.remove(host)
                    self.background(getattr(self, fault)(host))

    async def run(self, orders, *, faults=True):
        """`orders` has the messages for each shop. The client resends some, as after a lost reply."""
        client = self.runtime()
        await client.add_subscription(TypeSubscription("sold", "audit"))
        for _ in range(3):
            await self.add_host()
        disturbing = self.background(self.disturb() if faults else asyncio.sleep(0))
        for key, messages in orders.items():
            for order in messages:
                for _ in range(self.random.choice([1, 1, 2])):
                    await client.tell(order, AgentId("shop", key), message_id=order, reply_to=AgentId("outcomes", key))
        await disturbing
        for _ in range(600):
            await asyncio.sleep(0.5)
            if not self.space.mailboxes:
                return client
        raise AssertionError(f"These actors are stuck: {list(self.space.mailboxes)}")


class Outcomes(Account):
    async def on_message_impl(self, outcome, ctx):
        self.handled.append(outcome.message_id if outcome.status == "done" else f"{outcome.message_id} failed")


def simulate(scenario):
    state = random.getstate()
    try:
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            return runner.run(scenario)
    finally:
        random.setstate(state)
