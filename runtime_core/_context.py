"""What a handler knows about its message, and can do during its turn."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from ._addresses import AgentId, TopicId
from ._cancellation import CancellationToken
from ._effects import Effects
from ._envelope import Envelope
from ._errors import ConfigurationError
from ._journal import Journal

T = TypeVar("T")


class MessageContext:
    """Made by the runtime, for one turn."""

    __slots__ = ("_envelope", "_journal", "_token")

    def __init__(self, envelope: Envelope, journal: Journal | None = None) -> None:
        self._envelope = envelope
        self._journal = journal
        self._token: CancellationToken | None = None

    @property
    def sender(self) -> AgentId | None:
        return AgentId.from_str(self._envelope.sender) if self._envelope.sender else None

    @property
    def topic_id(self) -> TopicId | None:
        return TopicId.from_str(self._envelope.topic) if self._envelope.topic else None

    @property
    def is_rpc(self) -> bool:
        """Whether the message was sent to this actor, not published."""
        return self._envelope.kind != "publish"

    @property
    def message_id(self) -> str:
        return self._envelope.id

    @property
    def cancellation_token(self) -> CancellationToken:
        """Cancelled when the turn is interrupted. The handler's task is cancelled too."""
        if self._token is None:
            self._token = CancellationToken()
        return self._token

    @property
    def attempt(self) -> int:
        """1, plus the earlier turns for this message that raised or crashed."""
        claim = self._turn().claim
        return 1 + claim.failures + claim.crashes

    @property
    def effects(self) -> Effects:
        """The writes that land when this turn commits."""
        journal = self._turn()
        if journal.closed:
            raise ConfigurationError("This turn is over, and its effects would be lost: use the runtime instead.")
        return journal.effects

    @property
    def steps(self) -> Mapping[str, bytes]:
        """The finished steps by name, in the form that `tell(steps=...)` takes."""
        return self._turn().steps()

    def tell(
        self,
        message: Any,
        recipient: AgentId,
        *,
        message_id: str | None = None,
        delay: float = 0.0,
        reply_to: AgentId | None = None,
    ) -> str:
        """Send one way, when this turn commits. Returns the message's id."""
        return self.effects.tell(message, recipient, message_id=message_id, delay=delay, reply_to=reply_to)

    async def step(self, name: str, fn: Callable[[], Awaitable[T]], *, returns: Any = None) -> T:
        """Run `fn` and record its result, unless an earlier try of this turn has recorded one.

        `name` is unique in the turn. The result is plain data, or has the type `returns`.
        Exceptions are not recorded.
        """
        return await self._turn().step(name, fn, returns)

    def emit(self, scope: str, log: str, entry: Any, *, keep: float = 0.0) -> None:
        """Append to a log now, not at commit. With `keep`, the entry goes after that many seconds."""
        self._turn().emit(scope, log, entry, keep)

    def _turn(self) -> Journal:
        if self._journal is None:
            raise ConfigurationError("This context belongs to no turn: only a handler's context can do that.")
        return self._journal
