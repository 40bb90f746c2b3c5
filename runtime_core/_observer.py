"""The seam for tracing and metrics."""

from contextlib import AbstractContextManager
from typing import Protocol

from ._broker import Claim
from ._envelope import Envelope


class Observer(Protocol):
    def carrier(self) -> str:
        """The trace context for an envelope that is being made now."""

    def turn(self, claim: Claim, envelope: Envelope) -> AbstractContextManager[object]:
        """Surrounds the handling of one message."""

    def dead_letter(self, claim: Claim) -> None: ...
