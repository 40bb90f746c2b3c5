"""Values to msgpack and back, and the registry of message types."""

import dataclasses
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import msgpack
from pydantic import BaseModel, PydanticUserError, Secret, SecretBytes, SecretStr, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from ._errors import CodeMissing, ConfigurationError, SerializationError

_PLAIN = (str, int, float, bool, bytes, list, dict, type(None))
_SMALL_BUFFER = 2048  # msgpack otherwise allocates 256 KiB for every value
_FAILURES = (TypeError, ValueError, OverflowError, RecursionError)
_BIG_INTEGER = 1  # a msgpack extension type: two's complement, most significant byte first


def _extend(value: Any) -> Any:
    if isinstance(value, int):
        return msgpack.ExtType(_BIG_INTEGER, value.to_bytes(value.bit_length() // 8 + 1, signed=True))
    raise TypeError(f"it holds a value of type {type(value).__name__}")


def _convert(value: Any) -> Any:
    if isinstance(value, int):
        return _extend(value)
    if isinstance(value, set | frozenset | deque):
        return list(value)
    if isinstance(value, Secret | SecretStr | SecretBytes):  # its JSON form is a row of stars
        raise SerializationError(f"A {type(value).__name__} is never stored: let the recipient look the secret up.")
    return str(value) if isinstance(value, PurePath) else to_jsonable_python(value)


def _restore(code: int, data: bytes) -> Any:
    return int.from_bytes(data, signed=True) if code == _BIG_INTEGER else msgpack.ExtType(code, data)


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if type(key) is list else key


def _with_tuple_keys(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    return {_hashable(key): value for key, value in pairs}


def pack(value: Any, what: str, *, convert: bool = False) -> bytes:
    """Pack plain data. With `convert`, values that a schema will restore take their JSON form."""
    try:
        default = _convert if convert else _extend
        packed: bytes = msgpack.Packer(default=default, buf_size=_SMALL_BUFFER).pack(value)  # type: ignore[call-arg]
    except SerializationError:
        raise
    except UnicodeEncodeError as error:
        half = error.object[error.start]
        raise SerializationError(
            f"Cannot store {what}: its text has the lone surrogate {half!a}. Replace it, or send bytes."
        ) from error
    except _FAILURES as error:
        raise SerializationError(
            f"Cannot store {what}: {str(error).rstrip('.')}. Use text, numbers, bytes, None, lists and dicts."
        ) from error
    return packed


def unpack(data: bytes) -> Any:
    try:
        try:
            return msgpack.unpackb(data, strict_map_key=False, ext_hook=_restore)
        except TypeError:  # a tuple was a key; the hook is too slow to use always
            return msgpack.unpackb(data, strict_map_key=False, ext_hook=_restore, object_pairs_hook=_with_tuple_keys)
    except _FAILURES as error:
        raise SerializationError(f"Stored data is not valid msgpack: {error!r}.") from error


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
                return "", unpack(pack(message, "the message"))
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
