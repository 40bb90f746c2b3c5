"""Actor objects: made on first use, and kept between turns while their state is current."""

import inspect
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from ._actor import Actor, activation
from ._addresses import AgentId
from ._codec import pack, unpack
from ._errors import CantHandleException, ConfigurationError
from ._limits import Limits
from ._writes import queue_name

logger = logging.getLogger("retinue.runtime")

Factory: TypeAlias = Callable[[], Actor | Awaitable[Actor]]


class Instances:
    """One runtime's factories, and the objects that are in no turn. A turn takes an object and gives it back."""

    def __init__(self, runtime: object, limits: Limits, capacity: int | None) -> None:
        self.factories: dict[str, tuple[Factory, type[Actor]]] = {}
        self.versions: dict[str, str] = {}
        """Of the types that are hosted as a version."""
        self._runtime = runtime
        self._limits = limits
        self._capacity = capacity
        self._idle: OrderedDict[str, tuple[Actor, bytes | None]] = OrderedDict()
        self._scopes: dict[str, set[str]] = {}

    def queues(self) -> list[str]:
        """Those from which this runtime claims: each type's own, and that of its version."""
        versioned = [queue_name(type, version) for type, version in self.versions.items() if type in self.factories]
        return [*self.factories, *versioned]

    async def take(self, actor: str, state: bytes | None) -> Actor:
        """An instance that holds `state`, for the caller alone."""
        if kept := self._idle.pop(actor, None):
            if kept[1] == state:
                return kept[0]
            await self.discard(kept[0])
        id = AgentId.from_str(actor)
        if id.type not in self.factories:
            raise CantHandleException(f"No actor type {id.type!r} is registered on this runtime.")
        factory, expected = self.factories[id.type]
        outer = activation.set((self._runtime, id))
        try:
            made = factory()
            agent = made if isinstance(made, Actor) or not inspect.isawaitable(made) else await made
        finally:
            activation.reset(outer)
        if not isinstance(agent, expected):
            wanted = "BaseAgent" if expected is Actor else expected.__name__
            raise ConfigurationError(f"The factory of {id.type!r} made {agent!r}, not a {wanted}.")
        if agent.resident and self._capacity is None:
            self._scopes.setdefault(id.scope, set()).add(actor)
        if state is not None:
            try:
                await agent.load_state(unpack(state))
            except BaseException:
                await self.discard(agent)
                raise
        return agent

    async def snapshot(self, agent: Actor) -> bytes | None:
        if type(agent).save_state is Actor.save_state:
            return None
        state = pack(dict(await agent.save_state()), f"the state of {agent.id}")
        return self._limits._fit(state, "The actor's state", "state_size")

    async def keep(self, actor: str, agent: Actor, state: bytes | None) -> None:
        if not agent.resident:
            return await self.discard(agent)
        other = self._idle.get(actor)
        self._idle[actor] = agent, state
        if other:
            await self.discard(other[0])
        elif self._capacity is not None and len(self._idle) > self._capacity:
            await self.discard(self._idle.popitem(last=False)[1][0])

    async def forget(self, actor: str, agent: Actor) -> None:
        if actor in self._idle and self._idle[actor][0] is agent:
            del self._idle[actor]
            await self.discard(agent)

    def take_scope(self, scope: str) -> list[Actor]:
        """Without a capacity, only the deletion of their scope lets objects go."""
        return [self._idle.pop(actor)[0] for actor in self._scopes.pop(scope, ()) if actor in self._idle]

    async def discard(self, agent: Actor) -> None:
        try:
            await agent.close()
        except Exception:
            logger.exception("Closing %s failed", agent.id)

    async def close(self) -> None:
        while self._idle:
            await self.discard(self._idle.popitem()[1][0])
