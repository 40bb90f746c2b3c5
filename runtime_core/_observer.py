"""Watching a runtime's turns, for traces, metrics and logs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple

from ._addresses import AgentId
from ._codec import unpack


class ObservedTurn(NamedTuple):
    """A turn that is about to begin. `failures` and `crashes` count the earlier tries for its message."""

    actor: AgentId
    message_type: str
    payload: Any
    trace: str  # the sender's trace context
    failures: int
    crashes: int
    packed_state: bytes | None

    def state(self) -> Any:
        """The actor's state as plain data, or None."""
        return None if self.packed_state is None else unpack(self.packed_state)


class Observer:
    """Override what you need. An observer changes nothing about a turn."""

    def trace_context(self) -> str:
        """What a message that is being made now should carry, so that its turn joins the current trace."""
        return ""

    def turn(self, turn: ObservedTurn) -> AbstractContextManager[object]:
        """Surrounds the handling of one message, and its commit."""
        return nullcontext()

    def dead_letter(self, actor: AgentId) -> None:
        """This process has given up on a message."""


class Observers:
    """The observers of one runtime: at most one of each class, and the first that was added is the outermost."""

    def __init__(self) -> None:
        self._by_class: dict[type, Observer] = {}

    def __iter__(self) -> Iterator[Observer]:
        return iter(self._by_class.values())

    def __len__(self) -> int:
        return len(self._by_class)

    def add(self, observer: Observer) -> None:
        self._by_class[type(observer)] = observer

    def trace_context(self) -> str:
        for observer in self._by_class.values():
            if context := observer.trace_context():
                return context
        return ""

    @contextmanager
    def turn(self, turn: ObservedTurn) -> Iterator[None]:
        with ExitStack() as stack:
            for observer in self:
                stack.enter_context(observer.turn(turn))
            yield
