"""A set's order differs between processes, so it must not reach what a replay has to find again."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel, RootModel


def with_sets_sorted(value: Any, plain: Any) -> Any:
    """`plain` is `value` as JSON data. Returns it with each list sorted that was a set."""
    if not isinstance(plain, list | dict):
        return plain
    if isinstance(value, RootModel):
        return with_sets_sorted(value.root, plain)
    if isinstance(plain, dict):
        if isinstance(value, Mapping) and len(value) == len(plain):
            return dict(zip(plain, map(with_sets_sorted, value.values(), plain.values()), strict=True))
        fields = type(value).model_fields if isinstance(value, BaseModel) else {}
        names = {field.serialization_alias: name for name, field in fields.items()}
        return {key: with_sets_sorted(getattr(value, names.get(key) or key, None), each) for key, each in plain.items()}
    if not (isinstance(value, Collection) and len(value) == len(plain)):  # a serializer of its own made it
        return plain
    items = list(map(with_sets_sorted, value, plain))
    return sorted(items, key=json.dumps) if isinstance(value, set | frozenset) else items
