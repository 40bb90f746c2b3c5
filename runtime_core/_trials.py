"""Finding the message that kills processes, without failing or stopping the others.

1. A death counts against every message that the process held, and proves nothing. Their next turns are *watched*:
   each stores when it enters and leaves users' code.
2. One that was inside at a further death is a *suspect*. Many suspects start at random moments, so that the next death
   finds most of them not yet inside, or past the time after which they died before. Those that get past it are cleared.
3. A few suspects are *tried*, one at a time: while one has the *floor*, no other turn enters users' code. As a control,
   it first waits to see that the process survives as long without it. Only a death on trial is proof.

Each delay is bounded by the suspect's patience, which is 2 s unless it keeps dying.
"""

import asyncio
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from ._activities import Activity
from ._evidence import ALONE, IN_COMPANY, SHORT_WINDOW, Evidence
from ._turn import Turn
from ._watch import Watch

_MUSTER = 0.1  # seconds for the other turns of a dead process to be claimed
_ALL_TRIALS = 5.0  # seconds that trying a process's suspects one at a time may take
_TRIAL_WINDOWS = 2.5  # the length of one trial with its wait, in windows
_SPREAD_WINDOWS = 4


@contextmanager
def _held(turn: Turn) -> Iterator[None]:
    turn.held = Activity("the search for a message that kills processes", "permit", turn.loop.time())
    try:
        yield
    finally:
        turn.held = None


class Trials:
    """Decides when each of an engine's turns may run users' code. Until a process dies, nobody asks it."""

    def __init__(self, turns: Mapping[str, Turn], crashes: int) -> None:
        self.watches: dict[Turn, Watch] = {}
        self._turns = turns
        self._crashes = crashes
        self._floor: Watch | None = None
        self._floor_until = 0.0
        self._candidates: list[Watch] = []
        self._sleepers: set[asyncio.Future[None]] = set()

    def watch(self, turn: Turn, evidence: Evidence) -> None:
        self.watches[turn] = Watch(turn.journal, evidence, self._leave_floor)

    def finished(self, turn: Turn) -> None:
        if watch := self.watches.pop(turn, None):
            watch.stop_clock()
            if self._floor is watch:
                self._floor = None
        self._wake()

    async def ask_to_proceed(self, turn: Turn) -> None:
        """The turn begins, or its activities have changed. Returns when it may go on."""
        watch = self.watches.get(turn)
        if watch is None:
            if (self._floor or self._candidates) and turn.activities.place():
                with _held(turn):
                    await self._wait_for_trials(turn)
            return
        async with watch.asking:
            if self._place(turn):
                with _held(turn):
                    if not watch.evidence.place:
                        await self._enter(turn, watch)
                    elif self._floor is not watch:
                        await self._wait_for_trials(turn)
            await watch.move_to(self._place(turn))
            if not watch.evidence.place:  # it has begun to wait while it asked
                watch.withdraw_stake()

    def _place(self, turn: Turn) -> str:
        # When so many deaths have found no culprit, the cause may be in a model's client, or beside a call.
        return turn.activities.place(waits_too=turn.claim.crashes >= 2 * self._crashes)

    async def _enter(self, turn: Turn, watch: Watch) -> None:
        evidence = watch.evidence
        if not watch.has_begun and (evidence.strikes or evidence.crashes > 1):
            watch.has_begun = True
            await self._muster(watch)
        if not (evidence.strikes and watch.may_be_tried and await self._begin_trial(turn, watch)):
            await self._wait_for_trials(turn)

    async def _muster(self, watch: Watch) -> None:
        """Let the chief suspects go first, and spread them out if they are too many to try."""
        evidence = watch.evidence
        await asyncio.sleep(_MUSTER)
        rivals = sum(other.evidence.strikes >= evidence.strikes for other in self.watches.values())
        if not evidence.strikes:
            await asyncio.sleep(_MUSTER)
        elif rivals > 1 and rivals * _TRIAL_WINDOWS * evidence.window > _ALL_TRIALS:
            watch.may_be_tried = False
            spread = min(watch.patience, _SPREAD_WINDOWS * evidence.window)
            await asyncio.sleep(random.uniform(_MUSTER, spread))

    async def _begin_trial(self, turn: Turn, watch: Watch) -> bool:
        """Take the floor, and set what is at stake. False if this try has no time left for that."""

        def is_next() -> bool:
            return not self._floor and watch is max(self._candidates, key=lambda each: each.evidence.strikes)

        def needs_no_control() -> bool:
            return watch.evidence.window <= SHORT_WINDOW and self._is_alone(turn)

        self._candidates.append(watch)
        try:
            await self._wait_for_floor(turn, is_next)
        finally:
            self._candidates.remove(watch)
            self._wake()
        self._floor, self._floor_until = watch, turn.loop.time() + watch.patience
        try:
            # Random, so that a death from another cause cannot keep falling just after the end of this wait.
            control = watch.evidence.window * random.uniform(1, 1.5)
            if control <= watch.patience:
                await self._wait(turn, needs_no_control, control)
            elif not needs_no_control():
                return False
            if self._floor is not watch:  # released by the answer to a write from before this trial
                return False
            watch.evidence.at_stake = ALONE if self._is_alone(turn) else IN_COMPANY
            return True
        finally:
            self._leave_floor(watch)

    def _leave_floor(self, watch: Watch) -> None:
        """Called once the broker knows that nothing is at stake. Any sooner, another's deed would count as proof."""
        if self._floor is watch and not watch.evidence.at_stake:
            watch.patience = max(0.0, self._floor_until - asyncio.get_running_loop().time())
            self._floor = None
            self._wake()

    def _is_alone(self, turn: Turn) -> bool:
        return not any(
            other is not turn and other.handling and (other.activities.open or not other.held)
            for other in self._turns.values()
        )

    async def _wait_for_trials(self, turn: Turn) -> None:
        await self._wait_for_floor(turn, lambda: not (self._floor or self._candidates))

    async def _wait_for_floor(self, turn: Turn, may_go: Callable[[], bool]) -> None:
        while not may_go():
            floor, left = self._floor, self._floor_until - turn.loop.time()
            if floor and left <= 0:
                floor.withdraw_stake()
            await self._wait(turn, may_go, max(_MUSTER, min(left, 1.0)))

    async def _wait(self, turn: Turn, until: Callable[[], bool], longest: float) -> None:
        deadline = turn.loop.time() + longest
        while not until() and (left := deadline - turn.loop.time()) > 0:
            self._sleepers.add(woken := turn.loop.create_future())
            try:
                if not (await asyncio.wait([woken], timeout=left))[0]:
                    return
            finally:
                self._sleepers.discard(woken)

    def _wake(self) -> None:
        while self._sleepers:
            self._sleepers.pop().set_result(None)
