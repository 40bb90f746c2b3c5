"""What a pattern can say happens next."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeAlias

from pydantic import JsonValue

from .._agents.view import ToolHistory
from .._messages import ChatMessage
from .._models.protocol import ToolSpec


@dataclass(frozen=True, slots=True)
class Speak:
    """One member takes a turn, and `on_reply` follows."""

    member: str
    _: KW_ONLY
    messages: Sequence[ChatMessage] | None = None
    """What the member sees, instead of the team's history."""
    instructions: str = ""
    """Added to the agent's own, for this turn."""
    signals: Sequence[ToolSpec] = ()
    """Tools that end the turn when called. The calls come back as the reply's `tool_calls`.

    If another call in the same reply fails, the model is told, and the turn goes on.
    """
    final_signals: Sequence[str] = ()
    """The names of those that offer the reply's text as the answer, which must then fit the agent's `output_type`."""
    tool_history: ToolHistory = "own"
    hidden_tools: Sequence[str] = ()
    """Tools whose earlier calls the member does not see."""


@dataclass(frozen=True, slots=True)
class SpeakAll:
    """These members take a turn at once, and `on_replies` follows. One that is named twice takes two."""

    members: Sequence[str]
    _: KW_ONLY
    partial: bool = False
    """Whether a member's failure becomes a reply with an `error`, instead of failing the run."""


@dataclass(frozen=True, slots=True)
class Ask:
    """The run waits for a person, and `on_answer` follows. The text of an `input` joins the history first."""

    prompt: str = ""
    _: KW_ONLY
    kind: Literal["input", "review", "plan"] = "input"
    agent: str | None = None


@dataclass(frozen=True, slots=True)
class Finish:
    """`result` is a message, a list of messages, or any value with a JSON form."""

    result: Any
    stop_reason: str = "completed"
    details: Mapping[str, JsonValue] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Call:
    """As a step of `Steps`: one of the orchestration's `tools` runs on a worker, with its approval and its retries."""

    tool: str
    arguments: Mapping[str, JsonValue] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Sleep:
    """As a step of `Steps`: time passes."""

    seconds: float


@dataclass(frozen=True, slots=True)
class Wait:
    """As a step of `Steps`: the run's next signal with this name, which may have come already."""

    signal: str
    timeout: float | None = None


Step: TypeAlias = Speak | Call | Ask | Sleep | Wait


@dataclass(frozen=True, slots=True)
class Steps:
    """These steps begin, each under a key of the pattern's choice, and `on_done` follows for each as it ends.

    Steps that began earlier go on, unless their keys are in `cancel`. `Steps()` waits for the next of them.
    """

    start: Mapping[str, Step] = field(default_factory=dict)
    _: KW_ONLY
    cancel: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Done:
    """How a step ended. `value` is a member's reply, a tool's result, a person's `Answer` or a signal's value."""

    key: str
    value: Any = None
    error: str | None = None
    """Why a member or a tool failed, or that a `Wait` timed out."""


Action: TypeAlias = Speak | SpeakAll | Ask | Steps | Finish
