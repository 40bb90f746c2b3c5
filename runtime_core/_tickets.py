"""What a process and a broker say to each other about a quota: some throttles, and one queue of calls before them.

Each waiting call has a ticket in the queue. Nothing is booked ahead: a throttle is charged only when a process collects
a permit, so a call that is cancelled or dies while it waits has cost nothing.

Lanes take turns by virtual time. Each has a tag, the lowest tag goes next, and a permit raises its lane's tag by the
call's cost over the lane's weight. A lane that begins to wait starts at the front, unless its last tag is still ahead.

Whoever asks moves the queue for all. A permit that falls to another process is set aside until that process asks.
"""

from collections.abc import Sequence
from typing import NamedTuple

MICROS = 1_000_000
"""In a second. Costs and times are whole microseconds."""
BURST = MICROS
"""A call may start while no throttle is further than this from full. So it never waits for its own cost."""
STEPS = 100
"""The most tickets that one ask gives a permit or drops."""
LONGEST_STANDSTILL = 16
"""New lanes do not advance virtual time. After so many such permits, one goes to the lane that has waited longest."""
REMEMBERED_LANES = 10_000
"""Of the lanes that have stopped waiting, so many keep their tags."""


class Ticket(NamedTuple):
    number: int
    """Unique within its seat."""
    lane: str
    weight: float
    costs: Sequence[int]
    """For each throttle, the time that it needs to make up for this call. The largest counts against the lane."""
    since: int = 0
    """When it first joined, on the broker's clock, or 0 for now. This is its place within its lane."""


class Ask(NamedTuple):
    throttles: Sequence[str]
    pause: str
    """A throttle that nothing is charged to. While it is paused, no permit is collected."""
    seat: str
    """A random name for one process's share of the queue. It is never used again after it has ended."""
    number: int
    """Counts the seat's asks from 0, which shows when the broker has lost one."""
    joining: Sequence[Ticket]
    leaving: Sequence[Ticket]
    waiting: int
    """How many tickets the seat has after these changes. It ends when it has none."""
    lapse: int
    """Other seats that have not asked for this long end, and lose their tickets and the permits set aside for them."""


class Answer(NamedTuple):
    permits: Sequence[int]
    """The numbers of the tickets whose calls may start now."""
    seated: bool
    """False if the seat has ended. Tickets that still wait must join again, under a new one."""
    now: int
    due_in: int
    """The time until the next permit. 0 means that there is more to do at once."""
    seats: int
