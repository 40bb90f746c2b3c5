import asyncio

import pytest

from orchestrations._telemetry.subject import ending_of
from runtime_core import HandlerFailed
from runtime_core._errors import LeaseLost, TurnInterrupted, WorkCancelled


@pytest.mark.parametrize("kind", [TurnInterrupted, LeaseLost, WorkCancelled, asyncio.CancelledError])
def test_whatever_cuts_a_turn_short_is_no_error(kind):
    assert ending_of(kind()) == "interrupted"


def test_a_failure_is_an_error():
    assert ending_of(HandlerFailed("It broke.")) == ending_of(ValueError()) == "error"
