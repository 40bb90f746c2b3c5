"""The base class of actors."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

from ._addresses import AgentId, AgentType, TopicId
from ._cancellation import CancellationToken
from ._context import MessageContext
from ._errors import ConfigurationError
from ._subscriptions import TypePrefixSubscription

if TYPE_CHECKING:
    from ._core import CoreRuntime
    from ._runtime import Runtime

activation: ContextVar[tuple["Runtime", AgentId]] = ContextVar("retinue_activation")


@dataclass(frozen=True, slots=True)
class AgentMetadata:
    type: str
    key: str
    description: str


class BaseAgent(ABC):
    """An actor. Only what `save_state` returns outlives its process."""

    resident: ClassVar[bool] = True
    """Whether the object may be kept between turns. If not, every turn gets a new one."""

    def __init__(self, description: str = "") -> None:
        try:
            self._runtime, self._id = activation.get()
        except LookupError:
            name = type(self).__name__
            raise ConfigurationError(
                f"The runtime makes {name} objects itself: pass a factory to {name}.register()."
            ) from None
        self._description = description

    @classmethod
    async def register(
        cls,
        runtime: "CoreRuntime",
        type: str,
        factory: Callable[[], Self | Awaitable[Self]],
        *,
        skip_direct_message_subscription: bool = False,
    ) -> AgentType:
        """Host this type in `runtime`, and subscribe it to the topics that start with `type:`."""
        runtime.add_message_types(*cls._message_types())
        agent_type = await runtime.register_factory(type, factory, expected_class=cls)
        if not skip_direct_message_subscription:
            await runtime.add_subscription(TypePrefixSubscription(f"{type}:", agent_type))
        return agent_type

    @classmethod
    def _message_types(cls) -> Sequence[type]:
        return ()

    @property
    def id(self) -> AgentId:
        return self._id

    @property
    def type(self) -> str:
        return self._id.type

    @property
    def runtime(self) -> "Runtime":
        return self._runtime

    @property
    def metadata(self) -> AgentMetadata:
        return AgentMetadata(self._id.type, self._id.key, self._description)

    async def on_message(self, message: Any, ctx: MessageContext) -> Any:
        return await self.on_message_impl(message, ctx)

    @abstractmethod
    async def on_message_impl(self, message: Any, ctx: MessageContext) -> Any: ...

    async def send_message(
        self,
        message: Any,
        recipient: AgentId,
        *,
        cancellation_token: CancellationToken | None = None,
        message_id: str | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Call another actor. A turn run again gets the same reply, and sends nothing."""
        return await self._runtime.send_message(
            message,
            recipient,
            sender=self._id,
            cancellation_token=cancellation_token,
            message_id=message_id,
            timeout=timeout,
        )

    async def publish_message(
        self,
        message: Any,
        topic_id: TopicId,
        *,
        cancellation_token: CancellationToken | None = None,
        message_id: str | None = None,
        reply_to: AgentId | None = None,
    ) -> None:
        """Publish when this turn commits."""
        await self._runtime.publish_message(
            message,
            topic_id,
            sender=self._id,
            cancellation_token=cancellation_token,
            message_id=message_id,
            reply_to=reply_to,
        )

    async def save_state(self) -> Mapping[str, Any]:
        """Plain data, stored at the end of every turn."""
        return {}

    async def load_state(self, state: Mapping[str, Any]) -> None:  # noqa: B027
        """Take back what `save_state` returned."""

    async def close(self) -> None:  # noqa: B027
        """Called when the runtime lets go of this object."""
