"""How many more turns a process may take, and of which actor types."""

from collections import Counter
from collections.abc import Collection

from ._turn import Turn


class Slots:
    """Counts which turns hold a slot. The engine owns it, and tells its broker what it allows.

    Two rules keep one actor type from starving the others. A type that holds less than an even share may borrow the
    slots of turns that have long waited for a provider. And a type is not claimed while `total` of its turns wait for
    a permit, since those hold no slot, and would otherwise draw its whole queue into this process.
    """

    def __init__(self, total: int, hosted: Collection[str]) -> None:
        self.total = total
        self.lendable = 0
        self._hosted = hosted
        self._holders: set[Turn] = set()
        self._parked: set[Turn] = set()  # those that wait for a permit
        self._held_by_type: Counter[str] = Counter()
        self._parked_by_type: Counter[str] = Counter()

    @property
    def busy(self) -> int:
        return len(self._holders)

    def holds(self, turn: Turn) -> bool:
        return turn in self._holders

    def take(self, turn: Turn) -> None:
        _move(turn, self._holders, self._held_by_type, inside=True)

    def give_up(self, turn: Turn) -> bool:
        """Returns whether that makes room."""
        unparked = turn in self._parked and _move(turn, self._parked, self._parked_by_type, inside=False)
        return _move(turn, self._holders, self._held_by_type, inside=False) or unparked

    def follow_activities(self, turn: Turn) -> None:
        """A turn that waits for a call holds no slot, since the callee may need it. Nor does a parked one."""
        parked = turn.activities.has("permit")
        _move(turn, self._parked, self._parked_by_type, inside=parked)
        _move(turn, self._holders, self._held_by_type, inside=not (parked or turn.activities.has("call")))

    def crowding(self) -> list[Turn]:
        """The parked turns of the types that have about as many as they may, and so are hardly claimed."""
        return [turn for turn in self._parked if 2 * self._parked_by_type[turn.type] >= self.total]

    def free(self) -> int:
        free, quotas = self.total - self.busy, self.quotas()
        if quotas is None:
            return max(0, free)
        return min(sum(quotas.values()), free if free > 0 else max(0, free + self.lendable))

    def quotas(self) -> dict[str, int] | None:
        """The most that each type may take of the free slots. None if any type may take them all."""
        free = self.total - self.busy
        if (free > 0 and not self._parked) or (free <= 0 and free + self.lendable <= 0):
            return None
        share = max(1, self.total // max(1, len(self._hosted)))
        quotas = {}
        for type in self._hosted:
            allowed = free if free > 0 else share - self._held_by_type[type]
            quotas[type] = max(0, min(allowed, self.total - self._parked_by_type[type]))
        return quotas


def _move(turn: Turn, turns: set[Turn], by_type: Counter[str], *, inside: bool) -> bool:
    """Put the turn into the set or take it out, and return whether that changed anything."""
    if (turn in turns) == inside:
        return False
    (turns.add if inside else turns.remove)(turn)
    by_type[turn.type] += 1 if inside else -1
    return True
