"""What the managers of group chats and Magentic teams have in common."""

import logging
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, JsonValue, SecretBytes, SecretStr, ValidationError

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
_CONSTANT = (*_IMMUTABLE, bytes, SecretStr, SecretBytes, re.Pattern, logging.Logger)


async def run_hook(hook: Callable[..., Any], gives: type[T], *arguments: Any) -> T:
    result = await resolved(hook(*arguments))
    if not isinstance(result, gives):
        raise ConfigurationError(f"{hook.__name__} must return a {gives.__name__}, not {result!r:.100}.")
    return result


def _is_code(value: object) -> bool:
    return value is not None and (isinstance(value, Model | Member) or callable(value))


def _can_change(value: object) -> bool:
    return not (_is_code(value) or isinstance(value, _CONSTANT))


def _own_copy(value: T) -> T:
    """What cannot be copied, such as a lock or a connection, is meant to be shared."""
    try:
        return deepcopy(value)
    except TypeError:
        return value


def _default_of(attribute: Any) -> Any:
    return attribute.default_factory() if attribute.default_factory else attribute.default


class ManagerTemplate(BaseModel):
    """Each run works on its own copy, whose fields are saved after every turn.

    Models, agents, functions, fields with `exclude=True` and values that JSON cannot carry are not saved:
    they come from the code that is running. Such a value that is merely a field's default is made anew for each turn.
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
        """Called when a team is built. Warns of each field that may be meant to keep a run's state, and cannot."""
        fields = [name for name, field in type(self).model_fields.items() if not field.exclude]
        saved = {name for name in fields if not _is_code(getattr(self, name)) and self._has_json_form(name)}
        for name in fields:
            if name not in saved and _can_change(getattr(self, name)):
                fate = "all runs share it" if name in self.model_fields_set else "each turn gets a new one"
                warnings.warn(
                    f"{type(self).__name__}.{name} has no JSON form, so it is not saved, and {fate}: to keep a run's "
                    "state in it, give it a type that has one; to share it, declare it with Field(exclude=True).",
                    stacklevel=3,
                )
        return saved

    def _has_json_form(self, name: str) -> bool:
        with suppress(ValueError):
            return bool(getattr(self._restored(self._saved({name}), {name}), name) == getattr(self, name))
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

    def _for_one_turn(self, saved: Mapping[str, JsonValue], fields: set[str]) -> Self:
        """As `_restored`, with new objects for the defaults that are not saved, so that no run sees another's."""
        copy, cls = self._restored(saved, fields), type(self)
        for name, field in cls.model_fields.items():
            is_default = name not in self.model_fields_set and not field.exclude
            if is_default and not (name in fields and name in saved) and _can_change(value := getattr(self, name)):
                anew = field.default_factory and field.get_default(call_default_factory=True, validated_data=dict(self))
                vars(copy)[name] = anew if field.default_factory else _own_copy(value)
        for name, value in (copy.__pydantic_private__ or {}).items():
            declared = cls.__private_attributes__.get(name)
            if isinstance(value, list | dict | set) and declared and value == _default_of(declared):
                copy.__pydantic_private__[name] = _own_copy(value)  # type: ignore[index]
        return copy

    def _prepare(self) -> None:
        for _, value in self:
            if isinstance(value, ChatAgent):
                value._prepare()
            elif isinstance(value, Model):
                ChatAgent(type(self).__name__, model=value)._prepare()
