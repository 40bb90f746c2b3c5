"""What one turn is doing: running users' code, or waiting for something outside the process."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["code", "provider", "call", "permit"]
"""Users' code, or a wait: for a provider's answer, for another actor's reply, or for permission to go on."""


@dataclass(slots=True, eq=False)
class Activity:
    """`what` is a noun, such as "the tool 'refund'". `since` is on the event loop's clock."""

    what: str
    kind: Kind
    since: float
    parent: "Activity | None" = None
    task: object = None

    def __str__(self) -> str:
        """What follows "It has"."""
        return f"been in {self.what}" if self.kind == "code" else f"waited for {self.what}"


class Activities:
    """The activities that a turn has begun and not ended. Several can run side by side, or one inside another."""

    __slots__ = ("_actor", "_idle_since", "message_type", "open")

    def __init__(self, actor: str, now: float) -> None:
        self.open: list[Activity] = []
        self.message_type = ""
        self._actor = actor
        self._idle_since = now

    def end(self, activity: Activity, now: float) -> None:
        self.open.remove(activity)
        self._idle_since = now

    def has(self, kind: Kind) -> bool:
        return any(activity.kind == kind for activity in self.open)

    def current(self) -> list[Activity]:
        """The innermost ones, oldest first. A turn that has named none is in its handler."""
        if not self.open:
            message = f" for {self.message_type}" if self.message_type else ""
            return [Activity(f"the handler of {self._actor.partition('/')[0]!r}{message}", "code", self._idle_since)]
        outer = {activity.parent for activity in self.open}
        return [activity for activity in self.open if activity not in outer]

    def place_of(self, task: object) -> str:
        """The users' code that this task has entered, if any. It tells apart tools that run side by side."""
        return next((each.what for each in self.open if each.task is task and each.kind == "code"), "")

    def place(self, *, waits_too: bool = False) -> str:
        """Where in users' code the turn is, or the empty string if it only waits."""
        current = self.current()
        places = [each.what for each in current if each.kind == "code"]
        if waits_too and not places:
            places = [f"the wait for {each.what}" for each in current if each.kind != "permit"]
        return " or ".join(dict.fromkeys(places))
