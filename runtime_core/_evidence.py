"""What is known about a message's part in the deaths of processes. It is kept in the message's journal."""

from dataclasses import asdict, dataclass, fields

from ._broker import EVIDENCE, Claim
from ._codec import pack, unpack

ALONE, IN_COMPANY = 2, 1
"""The proof that a death on trial gives: with no other turn under way, or beside turns that had run a while safely."""

FIRST_CHECK = 0.25  # seconds in users' code at which a watched turn first notes that it is still alive

_ENOUGH_PROOF = 3
_FEW_CRASHES = 3  # a limit this low leaves no death to spare for finding the suspects
SHORT_WINDOW = 2.0  # too short for an outside cause to strike in it by chance, time after time


@dataclass(slots=True)
class Evidence:
    """A dying process can say nothing. So a watched turn stores beforehand what a death at this moment would mean."""

    crashes: int = 0
    """The deaths that are accounted for below."""
    strikes: int = 0
    """Above 0, it is a suspect. A death while it is in users' code adds one, and any other takes one away."""
    window: float = 0.0
    """The seconds in users' code that it must survive to be cleared."""
    proof: int = 0
    died_in: str = ""

    place: str = ""
    """Where in users' code it is now. Empty while it only waits."""
    within: float = FIRST_CHECK
    """It has spent less than this many seconds in users' code, in this try."""
    at_stake: int = 0
    """The proof that a death now would add."""

    stalled: str = ""
    """How it was seen to block the event loop for longer than the limit, which needs no further proof."""

    @classmethod
    def of(cls, claim: Claim, limit: int) -> "Evidence":
        """The stored evidence, with the deaths since then taken into account."""
        if stored := claim.journal.get(EVIDENCE):
            known = {field.name for field in fields(cls)}
            found = cls(**{name: value for name, value in unpack(stored).items() if name in known})
        else:
            found = cls(strikes=1, window=SHORT_WINDOW) if limit <= _FEW_CRASHES else cls()
        deaths = claim.crashes - found.crashes
        if deaths > 0 and found.place:
            deaths -= 1
            found.strikes += 1
            found.proof += found.at_stake
            found.window = max(found.window, 1.25 * found.within + FIRST_CHECK)
            found.died_in = found.place
        if deaths > 0 and found.strikes:  # processes die without it too
            found.strikes = max(1, found.strikes - deaths)  # not 0: another guilty message may have forestalled it
            found.proof = 0
        found.crashes, found.place, found.within, found.at_stake = claim.crashes, "", FIRST_CHECK, 0
        return found

    def clear(self) -> None:
        self.strikes = self.proof = self.at_stake = 0

    def verdict(self, limit: int) -> str:
        """Why the message must be a dead letter, or the empty string."""
        if self.stalled:
            return self.stalled
        if self.crashes < limit or self.proof < (ALONE if limit <= _FEW_CRASHES else _ENOUGH_PROOF):
            return ""
        return f"{self.crashes} processes died while handling this message, in {self.died_in}."

    def encode(self) -> bytes:
        return pack(asdict(self), "the evidence")
