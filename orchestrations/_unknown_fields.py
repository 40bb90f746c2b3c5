"""Keeping the stored fields that a model's class does not have, so that older code does not erase newer code's data.

They travel with the object that they were stored for, at any depth, and are out of sight of the code that uses it.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, TypeVar

from pydantic import AliasChoices, BaseModel, RootModel

M = TypeVar("M", bound=BaseModel)

_KEPT = "_retinue_unknown_fields"


def remember_unknown(model: M, stored: Mapping[str, Any]) -> M:
    """Attach to `model`, which was just validated from `stored`, whatever validation left out."""
    for value, data in _objects(model, stored):
        cls: type = type(value)
        known = _names_read_by(cls)
        if known is not None and (unknown := data.keys() - known - (getattr(value, "model_extra", None) or {}).keys()):
            vars(value)[_KEPT] = {name: data[name] for name in unknown}
            vars(model).setdefault(_KEPT, {})
    return model


def with_unknown(model: BaseModel, dumped: dict[str, Any]) -> dict[str, Any]:
    """Add to `dumped`, a dump of `model`, what `remember_unknown` attached."""
    if _KEPT in vars(model):
        for value, data in _objects(model, dumped):
            for name, kept in vars(value).get(_KEPT, {}).items():
                data.setdefault(name, kept)
    return dumped


def _objects(value: Any, data: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each model or dataclass inside `value`, with the dict that stands for it in `data`."""
    cls: type = type(value)
    parts: Any = ()
    if isinstance(value, RootModel):
        parts = [(value.root, data)]
    elif isinstance(data, dict) and (fields := _stored_names(cls)) is not None:
        if hasattr(value, "__dict__"):
            yield value, data
        parts = [(getattr(value, name), data.get(stored, data.get(name))) for name, stored in fields.items()]
    elif isinstance(data, dict) and isinstance(value, dict) and len(value) == len(data):
        parts = zip(value.values(), data.values(), strict=True)
    elif isinstance(data, list | tuple) and isinstance(value, list | tuple) and len(value) == len(data):
        parts = zip(value, data, strict=True)
    for part, stored_part in parts:
        if isinstance(stored_part, dict | list | tuple):
            yield from _objects(part, stored_part)


@cache
def _stored_names(cls: type) -> dict[str, str] | None:
    """The name under which each field is stored. None if `cls` has no fields."""
    if issubclass(cls, BaseModel):
        return {name: field.serialization_alias or name for name, field in cls.model_fields.items()}
    return {field.name: field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else None


@cache
def _names_read_by(cls: type) -> frozenset[str] | None:
    """None if the class reads its input with code of its own, which may turn an old field into a new one."""
    fields = _stored_names(cls) or {}
    names = {*fields, *fields.values()}
    if issubclass(cls, BaseModel):
        if any(each.info.mode != "after" for each in cls.__pydantic_decorators__.model_validators.values()):
            return None
        for field in cls.model_fields.values():
            alias = field.validation_alias
            choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
            names |= {each if isinstance(each, str) else str(each.path[0]) for each in choices if each}
    return frozenset(names)
