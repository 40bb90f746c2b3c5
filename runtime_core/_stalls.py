"""Naming the code that blocks a process. This runs beside the blocked event loop, in another thread or process."""

import asyncio
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path

from ._broker import Blocker, Line
from ._evidence import Evidence
from ._turn import Turn

_PACKAGES = ("runtime_core", "broker_redis", "orchestrations", "worker")
_OURS = tuple(f"{Path(__file__).parent.parent / name}/" for name in _PACKAGES)


def users_lines(stack: Sequence[Line]) -> list[Line]:
    """The lines of a stack that are in the user's project, or else those in libraries."""
    paths = sysconfig.get_paths()
    installed = paths["purelib"], paths["platlib"]
    foreign = [line for line in stack if not line.file.startswith((*_OURS, "<frozen"))]
    own = [line for line in foreign if not line.file.startswith((paths["stdlib"], *installed))]
    return own or [line for line in foreign if line.file.startswith(installed)]


def find_blocker(turns: Iterable[Turn], task: "asyncio.Task[object] | None", stack: Sequence[Line]) -> Blocker:
    """`task` is the one that the event loop is running, and `stack` is its thread's, innermost first."""
    line = next(iter(users_lines(stack) or stack), "an unknown line")
    turn = next((each for each in turns if each.task is task or task in each.child_tasks), None)
    if turn is None:
        return Blocker(f"at {line}")
    activities = turn.activities
    place = activities.place_of(task) or activities.place(waits_too=True) or f"a turn of {turn.type!r}"
    where = f"in {place}, at {line}"
    evidence = Evidence(stalled=f"This message blocked its process for longer than Limits.stall, {where}.")
    return Blocker(where, turn.claim.lease, evidence.encode())
