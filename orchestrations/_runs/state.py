"""What a manager remembers between its turns. It is part of the storage format."""

from contextvars import ContextVar
from typing import Any, Literal

from pydantic import BaseModel, Field, JsonValue

from .._budget import Budget
from .._messages import ChatMessage, Usage
from .._requests import Answer, Question
from . import names
from .transcript import Span
from .wire import Brief, Happened, Reported, RunInfo

ROOT = ""
TEAM, REVIEW = "team", "review"
_WIDE = 16

current_trace: ContextVar[str] = ContextVar("retinue_trace", default="")
"""Set around a manager's turn by a process that traces."""


class Task(BaseModel):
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
    answers: dict[str, Answer] = Field(default_factory=dict)
    draft: list[ChatMessage] = Field(default_factory=list)
    caller: tuple[str, str] | None = None
    """The task and the need that it answers, if the member is used as a tool."""

    @property
    def key(self) -> str:
        return f"{self.turn}:{self.member}"

    @property
    def path(self) -> str:
        """Of its member's actor. An agent used as a tool has one for each call, so that calls run side by side."""
        return self.key if self.caller else self.frame


class Frame(BaseModel):
    """A team at work. A nested one has the key of the task that it is."""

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
    """Set during a `SpeakAll`."""
    partial: bool = False


class OpenRequest(BaseModel):
    question: Question
    frame: str
    task: str | None = None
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
    decisions: int = 0
    """The root team's count of turns, over the whole conversation, so that no turn's name comes twice."""
    turns: int = 0
    forked_at: int = 0
    """The turns that a fork took over, which its budget does not count."""
    usage: dict[str, Usage] = Field(default_factory=dict)
    frames: dict[str, Frame] = Field(default_factory=dict)
    tasks: dict[str, Task] = Field(default_factory=dict)
    requests: dict[str, OpenRequest] = Field(default_factory=dict)
    ending: Ending | None = None
    held: list[Happened] = Field(default_factory=list)
    """What a failed run could not handle, or got afterwards."""
    steps: dict[str, bytes] = Field(default_factory=dict)
    """The finished steps of the decision that failed."""
    paid: list[str] = Field(default_factory=list)

    def sender_of(self, reported: Reported) -> Task | None:
        """None if the run no longer expects this outcome."""
        for task in self.tasks.values():
            if task.message_id == reported.message_id and (
                names.member_type(self.info.app, task.member) == reported.actor_type
            ):
                return task
        return None

    def remove_frame(self, id: str) -> tuple[list[str], list[str]]:
        """Forget a nested team and all that is inside it. Returns the frames and the requests that went."""
        if not self.frames.pop(id, None):
            return [], []
        frames, requests = [id], [request for request, asked in self.requests.items() if asked.frame == id]
        for request in requests:
            del self.requests[request]
        for key in [key for key, task in self.tasks.items() if task.frame == id]:
            del self.tasks[key]
            inner_frames, inner_requests = self.remove_frame(key)
            frames += inner_frames
            requests += inner_requests
        return frames, requests

    def keeps_checkpoint(self) -> bool:
        """Whether the turn that is ending gets one.

        A checkpoint holds all tasks and replies of a `SpeakAll`, so a wide one gets it only as its tasks halve.
        """
        left = len(self.tasks) - 1
        return left.bit_count() <= 1 or all(len(frame.replies or ()) <= _WIDE for frame in self.frames.values())

    def spent(self) -> Usage:
        return sum(self.usage.values(), Usage())
