"""One observer of a runtime's turns, for its traces, metrics and log together."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from orchestrations._telemetry.subject import subject_of
from runtime_core import Runtime
from runtime_core._broker import Claim
from runtime_core._envelope import Envelope

from ..logs import log_fields

if TYPE_CHECKING:
    from .metrics import Metrics


class TurnWatch:
    """Goes around the observer that traces, if there is one."""

    def __init__(self, runtime: Runtime, metrics: "Metrics | None", log_ids: bool) -> None:
        self._tracing = runtime._post.observer
        self._metrics = metrics
        self._log_ids = log_ids

    def carrier(self) -> str:
        return self._tracing.carrier() if self._tracing else ""

    @contextmanager
    def turn(self, claim: Claim, envelope: Envelope) -> Iterator[None]:
        with (
            self._metrics.turn(claim) if self._metrics else nullcontext(),
            self._tracing.turn(claim, envelope) if self._tracing else nullcontext(),
        ):
            if self._log_ids:
                self._name_in_log(claim, envelope)
            yield

    def dead_letter(self, claim: Claim) -> None:
        if self._metrics:
            self._metrics.dead_letter(claim)

    def _name_in_log(self, claim: Claim, envelope: Envelope) -> None:
        subject = subject_of(claim, envelope)
        fields = {"actor": subject.actor, "run_id": subject.run_id, "conversation_id": subject.conversation_id}
        fields |= zip(("trace_id", "span_id"), self.carrier().split("-")[1:3], strict=False)
        # Never reset: the turn's task logs its retry or dead letter after this, and then ends.
        log_fields.set({name: value for name, value in fields.items() if value})


def watch_turns(runtime: Runtime, metrics: "Metrics | None", *, log_ids: bool) -> None:
    if metrics or log_ids:
        runtime._post.observer = TurnWatch(runtime, metrics, log_ids)
