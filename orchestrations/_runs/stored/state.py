"""What a manager remembers between its turns. It is part of the storage format."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, JsonValue, ValidationError

from ..._budget import Budget
from ..._messages import ChatMessage, Usage
from ..._requests import Answer, Question
from ..._unknown_fields import remember_unknown, with_unknown
from . import names
from .transcript import Span, TranscriptEnd
from .wire import Brief, MemberOutcome, RunInfo, Trigger

ROOT = ""
TEAM, REVIEW = "team", "review"
_WIDE = 16


def reply_slot(member: str, repeat: int) -> str:
    return f"{member}\0{repeat}" if repeat else member


def member_of(slot: str) -> str:
    return slot.partition("\0")[0]


class Assignment(BaseModel):
    """A member's turn that has been decided on and is not finished. Its key is `turn:member`."""

    frame: str
    turn: str
    member: str
    brief: Brief
    message_id: str = ""
    """Set while its prompt is out."""
    waiting: list[str] = Field(default_factory=list)
    """The names of its open needs; or `team` while its nested team works, or `review`."""
    steps: dict[str, bytes] = Field(default_factory=dict)
    paid: list[str] = Field(default_factory=list)
    """The steps whose usage release 1.0 has added to `RunState.usage`."""
    answers: dict[str, Answer] = Field(default_factory=dict)
    draft: list[ChatMessage] = Field(default_factory=list)
    """The member's messages, while a person reviews them."""
    caller: tuple[str, str] | None = None
    """If the member is used as a tool: the key of the assignment that called it, and the name of that call."""
    repeat: int = 0
    """How often its `SpeakAll` had named the member before."""

    @property
    def slot(self) -> str:
        """Where its messages wait in `Frame.replies`."""
        return reply_slot(self.member, self.repeat)

    @property
    def key(self) -> str:
        return f"{self.turn}:{self.member}"

    @property
    def path(self) -> str:
        """The end of its actor's key. A member that may be at work twice over has an actor for each assignment."""
        return self.key if self.caller or self.repeat else self.frame


class Frame(BaseModel):
    """A team at work. A nested team's frame is stored under the key of the assignment that started it."""

    team: str
    members: list[str]
    review: list[str] = Field(default_factory=list)
    output_from: list[str] = Field(default_factory=list)
    deltas: bool = True
    state: dict[str, Any] = Field(default_factory=dict)
    inherited: list[Span] = Field(default_factory=list)
    start: int = 0
    """Where in the transcript the team's history begins."""
    began: int = 0
    """Where the team's work in this run begins."""
    turns: int = 0
    replies: dict[str, list[ChatMessage] | None] | None = None
    """Set during a `SpeakAll`, by `reply_slot`."""
    partial: bool = False


class OpenRequest(BaseModel):
    question: Question
    frame: str
    task: str | None = None
    """The key of the assignment that waits for the answer. None if the pattern itself asked."""
    need: str = ""


class Ending(BaseModel):
    state: Literal["completed", "failed", "cancelled"]
    stop_reason: str
    error: str | None = None


class RunState(BaseModel):
    """The conversation's latest run. A failed one stays whole, so that a retry can go on from it."""

    info: RunInfo
    budget: Budget | None = None
    metadata: dict[str, JsonValue] = Field(default_factory=dict)
    trace: str = ""
    """The trace context of the run's first turn, which all later ones continue."""
    length: int = 0
    tip: str = ""
    """With `length`, the `transcript_end`."""
    decisions: int = 0
    """The root team's count of turns, over the whole conversation, so that no turn's name comes twice."""
    turns: int = 0
    forked_at: int = 0
    """The turns that a fork took over, which its budget does not count."""
    usage: dict[str, Usage] = Field(default_factory=dict)
    """What members of release 1.0 reported. All other usage is in the run's counters."""
    cut_short: bool = False
    """Whether a member failed or was interrupted, and the run went on without its messages."""
    frames: dict[str, Frame] = Field(default_factory=dict)
    tasks: dict[str, Assignment] = Field(default_factory=dict)
    """The unfinished assignments, by key."""
    requests: dict[str, OpenRequest] = Field(default_factory=dict)
    ending: Ending | None = None
    held: list[Trigger] = Field(default_factory=list)
    """What a failed run could not handle, or got afterwards."""
    steps: dict[str, bytes] = Field(default_factory=dict)
    """The finished steps of the decision that failed."""
    paid: list[str] = Field(default_factory=list)
    """Those of them whose usage release 1.0 has added to `usage`."""

    @classmethod
    def load(cls, saved: Mapping[str, Any]) -> Self:
        """Fields that a later release added are kept, for `dump`."""
        try:
            return cls.model_validate(saved, extra="forbid")  # far quicker than looking for such fields
        except ValidationError:
            return remember_unknown(cls.model_validate(saved, extra="ignore"), saved)

    def dump(self) -> dict[str, Any]:
        return with_unknown(self, self.model_dump(exclude_defaults=True))

    @property
    def transcript_end(self) -> TranscriptEnd:
        return TranscriptEnd(self.length, self.tip)

    def assignment_of(self, outcome: MemberOutcome) -> Assignment | None:
        """None if the run no longer expects this outcome."""
        for assignment in self.tasks.values():
            if assignment.message_id == outcome.message_id and (
                names.member_type(self.info.app, assignment.member) == outcome.actor_type
            ):
                return assignment
        return None

    def remove_frame(self, id: str) -> tuple[list[str], list[str]]:
        """Forget a nested team and all that is inside it. Returns the frames and the requests that went."""
        if not self.frames.pop(id, None):
            return [], []
        frames, requests = [id], [request for request, asked in self.requests.items() if asked.frame == id]
        for request in requests:
            del self.requests[request]
        for key in [key for key, assignment in self.tasks.items() if assignment.frame == id]:
            del self.tasks[key]
            inner_frames, inner_requests = self.remove_frame(key)
            frames += inner_frames
            requests += inner_requests
        return frames, requests

    def keeps_checkpoint(self) -> bool:
        """Whether the turn that is ending gets one.

        A checkpoint holds all the replies of a `SpeakAll`, so a wide one gets it only when its open turns halve.
        """
        left = len(self.tasks) - 1
        return left.bit_count() <= 1 or all(len(frame.replies or ()) <= _WIDE for frame in self.frames.values())
