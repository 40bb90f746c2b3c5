"""Values to msgpack and back, and the registry of message types."""

import dataclasses
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgpack
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from ._errors import CodeMissing, ConfigurationError, SerializationError

_PLAIN = (str, int, float, bool, bytes, list, dict, type(None))
_SMALL_BUFFER = 2048  # msgpack otherwise allocates 256 KiB for every value
_FAILURES = (TypeError, ValueError, OverflowError, RecursionError)


def pack(value: Any, what: str, *, convert: bool = False) -> bytes:
    """Pack plain data. With `convert`, values that a schema will restore take their JSON form."""
    try:
        default = to_jsonable_python if convert else None
        packed: bytes = msgpack.Packer(default=default, buf_size=_SMALL_BUFFER).pack(value)  # type: ignore[call-arg]
    except _FAILURES as error:
        raise SerializationError(
            f"Cannot store {what}: {error}. Use text, numbers, bytes, None, lists and dicts."
        ) from error
    return packed


def unpack(data: bytes) -> Any:
    try:
        return msgpack.unpackb(data, strict_map_key=False)
    except _FAILURES as error:
        raise SerializationError(f"Stored data is not valid msgpack: {error!r}.") from error


def pack_readable(value: Any, what: str) -> bytes:
    """Pack what users built by hand, which may hold keys that pack but never unpack."""
    packed = pack(value, what)
    try:
        unpack(packed)
    except SerializationError as error:
        raise SerializationError(f"Cannot store {what}: dict keys must be text or numbers.") from error
    return packed


@lru_cache(maxsize=1024)
def adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


def dump(schema: TypeAdapter[Any], value: Any) -> Any:
    try:
        return schema.serializer.to_python(value, by_alias=False, round_trip=True, warnings="error")
    except _FAILURES as error:
        raise SerializationError(f"Cannot store {type(value).__name__}: {_one_line(error)}") from error


def load(schema: TypeAdapter[Any], data: Any, name: str) -> Any:
    try:
        return schema.validator.validate_python(data, strict=False, by_alias=False, by_name=True)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise SerializationError(f"Stored data does not fit {name}: {place}: {first['msg']}.") from error


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def wire_name(cls: type) -> str:
    return str(cls.__dict__.get("__message_name__", cls.__name__))


def is_message_type(cls: type) -> bool:
    return (issubclass(cls, BaseModel) and cls is not BaseModel) or dataclasses.is_dataclass(cls)


def _descendants(cls: type) -> Iterator[type]:
    children: list[type] = cls.__subclasses__()
    for child in children:
        yield child
        yield from _descendants(child)


class MessageTypes:
    """The types that one runtime can read. Plain data has the empty name."""

    def __init__(self) -> None:
        self._by_name: dict[str, tuple[type, TypeAdapter[Any]]] = {}
        self._by_class: dict[type, tuple[str, TypeAdapter[Any]]] = {}

    def add(self, cls: type) -> None:
        if cls in self._by_class or cls in _PLAIN:
            return
        if not is_message_type(cls):
            raise SerializationError(f"{cls.__name__} cannot be a message: make it a pydantic model or a dataclass.")
        name = wire_name(cls)
        if name in self._by_name:
            other = self._by_name[name][0]
            raise ConfigurationError(
                f"{other.__module__}.{other.__qualname__} and {cls.__module__}.{cls.__qualname__} are both "
                f"called {name!r} on the wire: set __message_name__ on one of them."
            )
        try:
            schema: TypeAdapter[Any] = TypeAdapter(cls)
        except PydanticUserError as error:
            reason = str(error).partition(". ")[0]
            raise SerializationError(f"{name} cannot be a message: {reason}. Give its fields plain types.") from error
        self._by_name[name] = cls, schema
        self._by_class[cls] = name, schema

    def encode(self, message: Any) -> tuple[str, Any]:
        cls = type(message)
        if cls not in self._by_class:
            if cls in _PLAIN:
                return "", unpack(pack_readable(message, "the message"))
            self.add(cls)
        name, schema = self._by_class[cls]
        return name, dump(schema, message)

    def decode(self, name: str, payload: Any) -> Any:
        if not name:
            return payload
        if name not in self._by_name:
            self.add(self._find_subclass(name))
        return load(self._by_name[name][1], payload, name)

    def _find_subclass(self, name: str) -> type:
        for known in self._by_class:
            for child in _descendants(known):
                if wire_name(child) == name:
                    return child
        raise CodeMissing(f"This process does not know the message type {name!r}: pass it to add_message_types().")
