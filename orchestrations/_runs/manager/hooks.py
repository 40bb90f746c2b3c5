"""Calling one hook of a pattern, with the state that its frame has saved."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from runtime_core import CodeMissing, SerializationError

from ..._callables import resolved
from ..._models.output import problems
from ..._patterns.actions import Action, Ask, Finish, Speak, SpeakAll, Steps
from ..._patterns.base import Orchestration
from ..._patterns.team import current_team
from ..._unknown_fields import remember_unknown, with_unknown
from ..stored.state import Frame
from .action_files import with_files_kept
from .team import HandOver, RunningTeam


async def call_hook(
    pattern: Orchestration[Any], frame: Frame, team: RunningTeam, hook: str, arguments: Sequence[Any]
) -> Action:
    """Saves the changed state in `frame`."""
    state = pattern.initial_state() if hook == "on_start" else _restored(pattern, frame)
    outer = current_team.set(team)
    try:
        action = await resolved(getattr(pattern, hook)(state, *arguments, team))
    except (Exception, BaseExceptionGroup):
        if not team.handed_over:
            raise
    finally:
        current_team.reset(outer)
    if team.handed_over:
        raise HandOver
    if not isinstance(action, Speak | SpeakAll | Ask | Steps | Finish) or (
        isinstance(action, SpeakAll) and not action.members
    ):
        raise TypeError(f"{hook} of {frame.team!r} returned {action!r}: return Speak, SpeakAll, Ask, Steps or Finish.")
    if not isinstance(action, Finish):  # after which nothing reads the state
        frame.state = _saved(pattern, state, hook)
    kept: Action = await with_files_kept(action, team.files)
    return kept


def _saved(pattern: Orchestration[Any], state: BaseModel, hook: str) -> dict[str, Any]:
    """A state that this very code cannot read back would block the run for ever, so it fails the run now."""
    saved = with_unknown(state, state.model_dump(mode="json", by_alias=True, warnings=False))
    try:
        pattern._state_type.model_validate(dict(saved))
    except ValidationError as error:
        raise SerializationError(
            f"{hook} of {pattern.name!r} left a state that does not fit {type(state).__name__}: {problems(error)}."
        ) from None
    return saved


def _restored(pattern: Orchestration[Any], frame: Frame) -> Any:
    try:
        return remember_unknown(pattern._state_type.model_validate(frame.state), frame.state)
    except ValidationError as error:
        raise CodeMissing(
            f"This version of the team {frame.team!r} cannot read the run's state ({problems(error)}): "
            "deploy one that can, or cancel the run."
        ) from None
