"""What a tool returned, as text for the model: all of its data, or an error for its author."""

import dataclasses
import json
import re
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from functools import lru_cache
from itertools import islice
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from .._errors import describe
from .._files import File, FoundFiles, described, media_type_of
from .base import UnusableResult

_MOST_ITEMS = 100_000  # of anything that is read item by item, since it may never end
_MOST_FILES = 100
_MOST_BINARY = 256  # bytes: enough for an id or a digest, whereas a file in escapes is of no use to a model
# Methods by which libraries give their data. They are looked for by name, so that no library need be installed.
_CONVERTERS = ("_asdict", "to_dicts", "to_pylist", "as_py", "tolist", "to_list", "to_dict", "as_dict")
_SCALARS = {str, int, float, bool, type(None)}
_MISSING = {"NAType", "NaTType"}  # in pandas

_found: ContextVar[FoundFiles] = ContextVar("retinue_files_of_result")


class _NoForm(Exception):
    def __init__(self, value: object, why: str, cure: str) -> None:
        super().__init__(f"a value of the type {type(value).__name__} {why}. The tool's author must {cure}.")


class ResultText(str):
    """The text of a result, with the files that it mentions by their ids."""

    files: tuple[File, ...] = ()


class JsonText(ResultText):
    """The JSON of a result that was not text."""


def result_text(tool: str, result: object) -> str:
    """Text as it is, and anything else as JSON. Raises `UnusableResult`."""
    if isinstance(result, str):
        return result if isinstance(result, JsonText) else str.__str__(result)
    with _reading(tool, result):
        if isinstance(result, bytes) and (media_type := media_type_of(result)):
            result = File(data=result, media_type=media_type)
        if isinstance(result, bytes) and (text := _from_bytes(result)) == repr(result):
            return text
        return _json_text(result)


def _json_text(result: object) -> JsonText:
    found = FoundFiles()
    outer = _found.set(found)
    try:
        text = JsonText(json.dumps(_plain(result), ensure_ascii=False, separators=(",", ":")))
    finally:
        _found.reset(outer)
    if len(found) > _MOST_FILES:
        raise _NoForm(result, f"has more than {_MOST_FILES} files", "return one page of them")
    text.files = tuple(found.values())
    return text


async def collected(tool: str, result: object) -> object:
    """The items of a result that can be read with `async for`. Any other result is returned as it is."""
    if not isinstance(result, AsyncIterable):
        return result
    items = []
    with _reading(tool, result):
        async for item in result:
            items.append(item)
            _check_length(result, items)
    return items


@contextmanager
def _reading(tool: str, result: object) -> Iterator[None]:
    """The tool's work is done, so whatever goes wrong now must not look like a failure of the tool."""
    try:
        yield
    except Exception as error:
        why = "contains itself" if isinstance(error, RecursionError) else f"could not be read ({describe(error)})"
        problem = error if isinstance(error, _NoForm) else _NoForm(result, why, "return plain lists and dicts")
        raise UnusableResult(
            f"{tool} ran, so do not call it again for this. Its result cannot be sent: {problem}"
        ) from error


def _plain(value: Any) -> Any:
    """The value as the lists, dicts and scalars of JSON."""
    if type(value) in _SCALARS:  # first, because it is by far the most common
        return value
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return _from_bytes(bytes(value))
    if isinstance(value, File):
        _found.get()[value.id] = value
        return described(value)
    if isinstance(value, BaseModel) or _has(value, "__pydantic_serializer__"):
        return to_jsonable_python(value, fallback=_plain, context=_found.get())
    if (fields := _fields(value)) is not None:
        return _record(fields)
    if _has(value, "itertuples"):
        return _data_frame(value)
    if _has(value, "dtype") and _has(value, "tolist"):
        return _array(value)
    for converter in _CONVERTERS:
        if _has(value, converter):
            return _plain(getattr(value, converter)())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Sequence | Set | ValuesView | Iterator) and not _has(value, "encode"):  # not a UserString
        return _items(value)
    return _other(value)


def _fields(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The names and values of a mapping, a database row or a class of fields. None for anything else."""
    if isinstance(value, Mapping) or (_has(value, "index") and _has(value, "iloc") and not _has(value, "itertuples")):
        return list(value.items())  # the second is a pandas Series
    if dataclasses.is_dataclass(type(value)):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if _has(value, "__attrs_attrs__"):
        return [(field.name, getattr(value, field.name)) for field in value.__attrs_attrs__ if field.repr]
    if isinstance(value, SimpleNamespace):
        return vars(value).items()
    is_sequence = issubclass(type(value), Sequence)
    if is_sequence and _has(value, "_fields"):  # a named tuple, or a row of SQLAlchemy
        return zip(value._fields, value, strict=True)
    if is_sequence and _has(value, "keys"):  # a row of sqlite3, where two columns may have one name
        return zip(value.keys(), value, strict=True)
    if all(_has(value, name) for name in ("keys", "__getitem__", "__iter__")) and not _has_own(value, "__str__"):
        return None if _has(value, "shape") else [(key, value[key]) for key in value.keys()]  # noqa: SIM118
    return None


def _record(fields: Iterable[tuple[Any, Any]]) -> Any:
    """An object, or a list of pairs if an object would lose a value because two have the same name."""
    pairs = [(_key(name), _plain(value)) for name, value in fields]
    record = dict(pairs)
    return record if len(record) == len(pairs) else pairs


def _key(name: Any) -> str:
    plain = _plain(name)
    if isinstance(plain, list):
        return ",".join(filter(None, map(_key, plain)))
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _data_frame(frame: Any) -> Any:
    """One object for each row. The index is among its fields, unless it only counts the rows."""
    _check_length(frame, frame)
    if any(frame.index.names) or list(frame.index) != list(range(len(frame))):
        frame = frame.reset_index(allow_duplicates=True)
    names = [_key(column) for column in frame.columns]
    return [_record(zip(names, row, strict=True)) for row in frame.itertuples(index=False, name=None)]


def _array(array: Any) -> Any:
    """As in numpy, whose `tolist` drops the names of fields, and makes bare numbers of precise times."""
    kind, names = getattr(array.dtype, "kind", None), getattr(array.dtype, "names", None)
    if names:
        return _items(array) if array.shape else _record((name, array[name]) for name in names)
    values = (array.astype(str) if kind in ("M", "m") else array).tolist()
    return str(values) if type(values) is type(array) else _plain(values)  # a long double has no Python type


def _items(values: Iterable[Any]) -> list[Any]:
    items = list(islice(values, _MOST_ITEMS + 1))
    _check_length(values, items)
    return [_plain(item) for item in items]


def _check_length(value: object, items: Sequence[Any]) -> None:
    if len(items) > _MOST_ITEMS:
        raise _NoForm(value, f"has more than {_MOST_ITEMS:,} items", "return one page of them, or a summary")


def _from_bytes(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        if len(data) > _MOST_BINARY:
            raise _NoForm(
                data, "is not UTF-8 text", "decode it, return it as a File, or save it and return where it is"
            ) from None
        return repr(data)


def _other(value: Any) -> Any:
    """Dates, decimals and the like; a lazy collection, such as a query; or an object that has a text of its own."""
    if type(value).__name__ in _MISSING:
        return None
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError:
        pass
    # An ORM's object has a label for its text, and which of its columns a model may see is for the author to say.
    if _has(value, "_sa_class_manager") or (_has(value, "_meta") and _has(value, "save")):
        raise _NoForm(value, "is an object of an ORM", "return a dict of the columns that the model may see")
    is_query = _has(value, "execute")  # whose text is its SQL
    is_array = _has(value, "shape") and not _has(value, "kind")  # with a kind, it is an array's dtype
    if isinstance(value, Iterable) and (is_query or not _has_own(value, "__str__")) and not is_array:
        return _items(value)
    text = str(value)
    # An array's text leaves out most of a large one, and `<Thing at 0x...>` says nothing.
    is_label = re.search(r" at 0x[0-9a-f]+>", text) or (text.startswith("<") and not _has_own(value, "__str__"))
    if is_label or is_query or is_array:
        raise _NoForm(value, "has no JSON form", "return text, lists, dicts, dataclasses or pydantic models")
    return text


def _has(value: Any, name: str) -> bool:
    """Asks the class, because some objects answer to every name."""
    return name in _attribute_names(value.__class__)


@lru_cache(maxsize=256)
def _attribute_names(kind: type) -> frozenset[str]:
    return frozenset(name for base in kind.__mro__ for name in vars(base))


def _has_own(value: object, method: str) -> bool:
    return getattr(type(value), method) is not getattr(object, method)
