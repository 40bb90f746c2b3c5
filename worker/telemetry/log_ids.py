"""Naming a turn's actor, run and trace in each record that it logs."""

from collections.abc import Iterator
from contextlib import contextmanager

from orchestrations.internal import subject_of
from runtime_core import Runtime
from runtime_core.internal import ObservedTurn, Observer, observers

from ..logs import log_fields


class LogIds(Observer):
    """Add it after the observer that traces, so that it sees the turn's span."""

    def __init__(self, runtime: Runtime) -> None:
        self._observers = observers(runtime)

    @contextmanager
    def turn(self, turn: ObservedTurn) -> Iterator[None]:
        subject = subject_of(turn)
        fields = {"actor": str(turn.actor), "run_id": subject.run_id, "conversation_id": subject.conversation_id}
        fields |= zip(("trace_id", "span_id"), self._observers.trace_context().split("-")[1:3], strict=False)
        # Never reset: the turn's task logs its retry or dead letter after this, and then ends.
        log_fields.set({name: value for name, value in fields.items() if value})
        yield
