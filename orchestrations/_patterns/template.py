"""What the managers of group chats and Magentic teams have in common."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, JsonValue, ValidationError

from runtime_core import ConfigurationError

from .._agents.chat import ChatAgent
from .._agents.member import Member
from .._callables import resolved
from .._models.output import problems
from .._models.protocol import Model
from .._unknown_fields import remember_unknown, with_unknown
from .team import Team, current_team

T = TypeVar("T")

_IMMUTABLE = str, int, float, bool, type(None)


async def run_hook(hook: Callable[..., Any], gives: type[T], *arguments: Any) -> T:
    result = await resolved(hook(*arguments))
    if not isinstance(result, gives):
        raise ConfigurationError(f"{hook.__name__} must return a {gives.__name__}, not {result!r:.100}.")
    return result


class ManagerTemplate(BaseModel):
    """Each run works on its own copy, whose fields are saved after every turn.

    Models, agents, functions, fields with `exclude=True` and values that JSON cannot carry are not saved:
    they come from the code that is running.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise ConfigurationError(f"{type(self).__name__} cannot be built: {problems(error)}.") from None

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] == "_" and isinstance(value, str | int | float | list | dict) and (team := current_team.get(None)):
            team.emit("warning", f"{type(self).__name__}.{name} is private, so it is not saved: make it a field.")
        super().__setattr__(name, value)

    @property
    def team(self) -> Team:
        """Inside a hook: the team, whose `consult` makes recorded model calls."""
        try:
            return current_team.get()
        except LookupError:
            raise ConfigurationError("A manager has a team only inside its hooks, during a run.") from None

    def _saved_fields(self) -> set[str]:
        return {name for name, field in type(self).model_fields.items() if not field.exclude and self._is_data(name)}

    def _is_data(self, name: str) -> bool:
        value = getattr(self, name)
        if value is not None and (isinstance(value, Model | Member) or callable(value)):
            return False
        with suppress(ValueError):
            return bool(getattr(self._restored(self._saved({name}), {name}), name) == value)
        return False

    def _saved(self, fields: set[str]) -> dict[str, JsonValue]:
        return with_unknown(self, self.model_dump(mode="json", include=fields, by_alias=False))

    def _restored(self, saved: Mapping[str, JsonValue], fields: set[str]) -> Self:
        """A copy with the saved values. A field that this version lacks is kept for one that has it."""
        copy = self.model_copy()
        for name, value in saved.items():
            current = vars(copy).get(name)
            if name in fields and not (type(value) in _IMMUTABLE and type(value) is type(current) and value == current):
                self.__pydantic_validator__.validate_assignment(copy, name, value, strict=False)
        return remember_unknown(copy, saved)

    def _prepare(self) -> None:
        for _, value in self:
            if isinstance(value, ChatAgent):
                value._prepare()
            elif isinstance(value, Model):
                ChatAgent(type(self).__name__, model=value)._prepare()
