"""Questions to people, and their answers."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, Field, JsonValue

from ._errors import InvalidAnswer
from ._values import Value

RequestKind: TypeAlias = Literal["approval", "input", "review", "plan"]


class Answer(Value, frozen=True):
    """What each kind of request takes:

    - `approval`: `approve=True`, optionally with other `arguments`; or `approve=False`, with `text` as the reason.
    - `input`: `text`.
    - `review` and `plan`: `approve=True`; or `text`, as guidance for doing it again.
    """

    approve: bool | None = None
    text: str | None = None
    arguments: dict[str, JsonValue] | None = None
    by: str | None = Field(None, min_length=1, max_length=512)
    """Who gave it."""


class Deadline(Value, frozen=True, allow_inf_nan=False):
    """After `seconds`, a request gets `default`. Without one, an approval is denied, and otherwise the run fails."""

    seconds: float = Field(gt=0)
    default: Answer | None = None


class Question(BaseModel, frozen=True):
    """A request before it has a run and an id."""

    kind: RequestKind
    prompt: str = ""
    agent: str | None = None
    tool: str | None = None
    arguments: dict[str, JsonValue] | None = None
    parameters: dict[str, JsonValue] | None = None
    """The JSON Schema of the tool's arguments, which edited ones must fit."""
    deadline: Deadline | None = None


class Request(Question, frozen=True):
    """Something that a run needs from a person. `created` is in seconds since the epoch."""

    id: str
    run_id: str
    app: str
    team: str
    created: float
    conversation_id: str = ""
    tenant: str | None = None
    tags: dict[str, str] = Field(default_factory=dict)
    metadata: dict[str, JsonValue] = Field(default_factory=dict)


def check_answer(kind: RequestKind, answer: Answer) -> None:
    edits = answer.arguments is not None
    if kind == "approval":
        fits = answer.approve is not None and (answer.approve or not edits)
        takes = "approve=True, optionally with arguments, or approve=False, optionally with text"
    elif kind == "input":
        fits = answer.text is not None and answer.approve is None and not edits
        takes = "text alone"
    else:
        fits = bool(answer.approve) != bool(answer.text) and not edits
        takes = "either approve=True, or text with guidance"
    if not fits:
        raise InvalidAnswer(f"A request of the kind {kind!r} takes {takes}.")
