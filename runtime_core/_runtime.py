"""The runtime that users call, on any broker."""

import asyncio
import builtins
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar, cast

from ._actor import Actor, AgentMetadata
from ._addresses import AgentId, AgentType, TopicId, check_text
from ._cancellation import CancellationToken
from ._codec import pack, unpack
from ._effects import Effects
from ._envelope import new_id
from ._errors import CantHandleException, ConfigurationError
from ._lifecycle import Lifecycle
from ._subscriptions import Subscription, TypePrefixSubscription, TypeSubscription, subscription_from_id
from ._turn import Turn, current_turn
from ._writes import Guard, SetState, Subscribe, Write

logger = logging.getLogger("retinue.runtime")

A = TypeVar("A", bound=Actor)


class Runtime(Lifecycle):
    """The base of `InProcessRuntime` and `RedisRuntime`."""

    def add_message_types(self, *types: type) -> None:
        """Let this process read these types. Those that it sends or has handlers for need no call."""
        for cls in types:
            self._encoder.types.add(cls)

    async def register_factory(
        self,
        type: str | AgentType,
        agent_factory: Callable[[], A | Awaitable[A]],
        *,
        expected_class: type[A] | None = None,
    ) -> AgentType:
        agent_type = AgentType(str(type))
        if agent_type.type in self._instances.factories:
            raise ConfigurationError(f"The actor type {agent_type.type!r} is already registered on this runtime.")
        if expected_class:
            self.add_message_types(*expected_class._message_types())
        self._instances.factories[agent_type.type] = agent_factory, expected_class or cast(Any, Actor)
        await self._host()
        return agent_type

    async def send_message(
        self,
        message: Any,
        recipient: AgentId,
        *,
        sender: AgentId | None = None,
        cancellation_token: CancellationToken | None = None,
        message_id: str | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Call an actor, and return its handler's result.

        Raises:
            HandlerFailed: The handler raised, and its turn changed nothing.
            CallTimeout: No reply came within `timeout`, or else `Limits.call_timeout`.
        """
        if not isinstance(recipient, AgentId):
            raise ConfigurationError(f"A call goes to an AgentId, not to {recipient!r}.")
        if not self.distributed and recipient.type not in self._instances.factories:
            raise CantHandleException(f"No actor type {recipient.type!r} is registered on this runtime.")
        if message_id is not None:
            check_text(message_id, "A message id")
        if timeout is None:
            timeout = self.limits.call_timeout
        elif not timeout > 0:
            raise ConfigurationError(f"A call's timeout must be above 0 seconds, not {timeout}.")
        await self._connect()
        turn, calls = self._turn(), self._engine.calls
        token = self._own_token(turn, cancellation_token)
        if token and token.is_cancelled():
            raise asyncio.CancelledError
        if turn:
            return await calls.from_turn(turn, message, recipient, message_id, token, timeout)
        if not self.distributed and not self._engine.claiming:
            logger.warning("The call to %s waits, because this runtime is not running: call start().", recipient)
        return await calls.from_outside(message, recipient, str(sender or ""), message_id, token, timeout)

    async def publish_message(
        self,
        message: Any,
        topic_id: TopicId,
        *,
        sender: AgentId | None = None,
        cancellation_token: CancellationToken | None = None,
        message_id: str | None = None,
        reply_to: AgentId | None = None,
    ) -> None:
        """Deliver to the topic's subscribers of this moment, except the sender."""
        if not isinstance(topic_id, TopicId):
            raise ConfigurationError(f"A message is published to a TopicId, not to {topic_id!r}.")
        token = self._own_token(self._turn(), cancellation_token)
        if token and token.is_cancelled():
            return
        mark = f"{topic_id.source.partition('/')[0]}/{new_id()}" if token else None
        await self._one_way(message, topic_id, sender, message_id=message_id, reply_to=reply_to, mark=mark)
        if token and mark:
            token.add_callback(lambda: self._engine.cancel(mark))

    async def tell(
        self,
        message: Any,
        recipient: AgentId,
        *,
        message_id: str | None = None,
        delay: float = 0.0,
        reply_to: AgentId | None = None,
    ) -> str:
        """Send one way. Returns the message's id once the broker has accepted it."""
        return await self._one_way(message, recipient, None, message_id=message_id, delay=delay, reply_to=reply_to)

    def effects(self) -> Effects:
        """An empty set of writes, for `apply` or `declare`."""
        return Effects(self._encoder)

    async def apply(self, effects: Effects, *, new_work: bool = True) -> bool:
        """Land the effects together, now. False if one of their conditions does not hold.

        Raises:
            LimitExceeded: They are `new_work`, and the backlog or the broker's memory is full.
        """
        broker = await self._connect()
        return await broker.write(effects._guard(), await effects._seal(self._interventions.writes_for), admit=new_work)

    async def declare(self, name: str, effects: Effects) -> None:
        """Apply the effects now, and again if the broker loses its data. A name keeps its latest effects."""
        await self._declare(("effects", name), await effects._seal(self._interventions.writes_for))

    async def add_subscription(self, subscription: Subscription) -> None:
        """Store a subscription. Adding one twice changes nothing."""
        if not isinstance(subscription, TypeSubscription | TypePrefixSubscription):
            raise ConfigurationError("Subscriptions are stored: use TypeSubscription or TypePrefixSubscription.")
        await self._declare(subscription.id, [Subscribe(subscription.id, True)])

    async def remove_subscription(self, id: str) -> None:
        if id not in await (await self._connect()).subscriptions():
            raise ConfigurationError(f"There is no subscription with the id {id!r}.")
        self._declared.pop(id, None)
        await self._write(Subscribe(id, False))

    async def get(
        self, id_or_type: AgentId | AgentType | str, /, key: str = "default", *, lazy: bool = True
    ) -> AgentId:
        id = id_or_type if isinstance(id_or_type, AgentId) else AgentId(id_or_type, key)
        if not lazy:
            await self.try_get_underlying_agent_instance(id)
        return id

    async def try_get_underlying_agent_instance(
        self,
        id: AgentId,
        type: builtins.type[A] = cast(Any, Actor),  # noqa: B008
    ) -> A:
        """This process's object for the actor, holding its current state. For tests and inspection."""
        actor = str(id)
        state = await (await self._connect()).state(actor)
        running = (turn.agent for turn in self._engine.turns.values() if turn.claim.lease.actor == actor)
        agent = next(running, None)
        if agent is None:
            agent = await self._instances.take(actor, state)
            await self._instances.keep(actor, agent, state)
        if not isinstance(agent, type):
            raise ConfigurationError(f"{id} is a {agent.__class__.__name__}, not a {type.__name__}.")
        return agent

    async def agent_metadata(self, agent: AgentId) -> AgentMetadata:
        instance: Actor = await self.try_get_underlying_agent_instance(agent)
        return instance.metadata

    async def agent_save_state(self, agent: AgentId) -> Mapping[str, Any]:
        """The actor's state as of its last commit."""
        state = await (await self._connect()).state(str(agent))
        if state is None and agent.type in self._instances.factories:
            instance: Actor = await self.try_get_underlying_agent_instance(agent)
            return await instance.save_state()
        return {} if state is None else dict(unpack(state))

    async def agent_load_state(self, agent: AgentId, state: Mapping[str, Any]) -> None:
        """Replace the actor's state. A turn that is in flight starts again from it."""
        await self._write(self._set_state(agent, state))

    async def save_state(self) -> Mapping[str, Any]:
        """Every actor's state and every subscription, as plain data. Mail, logs and documents are not in it."""
        broker = await self._connect()
        agents = {actor: unpack(state) for actor, state in (await broker.states()).items()}
        return {"agents": agents, "subscriptions": sorted(await broker.subscriptions())}

    async def load_state(self, state: Mapping[str, Any]) -> None:
        if not state.keys() >= {"agents", "subscriptions"}:
            raise ConfigurationError("load_state takes what save_state returned: 'agents' and 'subscriptions'.")
        writes: list[Write] = [Subscribe(subscription_from_id(id).id, True) for id in state["subscriptions"]]
        writes += [self._set_state(AgentId.from_str(actor), saved) for actor, saved in state["agents"].items()]
        await self._write(*writes)

    def _set_state(self, agent: AgentId, state: Mapping[str, Any]) -> SetState:
        data = pack(dict(state), f"the state of {agent}")
        return SetState(str(agent), self.limits._fit(data, "The actor's state", "state_size"))

    async def _write(self, *writes: Write) -> None:
        await (await self._connect()).write(Guard(), writes, admit=False)

    async def _one_way(self, message: Any, to: AgentId | TopicId, sender: AgentId | None, **options: Any) -> str:
        if turn := self._turn():
            return turn.journal.effects.tell(message, to, **options)
        effects = Effects(self._encoder, str(sender or ""))
        message_id = effects.tell(message, to, **options)
        await self.apply(effects)
        return message_id

    def _turn(self) -> Turn | None:
        turn = current_turn.get()
        if not turn or turn.engine is not self._engine:
            return None
        if turn.abandoned:  # a task that its handler left behind must not act for a turn that never counted
            raise asyncio.CancelledError
        return turn if turn.handling else None

    def _own_token(self, turn: Turn | None, token: CancellationToken | None) -> CancellationToken | None:
        # A turn's token also fires when it merely changes hands, which must not cancel its child work.
        return None if turn and turn._context and token is turn._context._token else token
