"""Reading a batch's tasks. The whole file is checked before anything is submitted."""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter, ValidationError, field_validator

from runtime_core import ConfigurationError

_SHAPE = 'write one object a line, such as {"task": "..."}, optionally with "run_id" and "metadata"'
_TEXT = TypeAdapter(str, config=ConfigDict(str_strip_whitespace=True, str_min_length=1, coerce_numbers_to_str=True))


class Task(BaseModel, frozen=True, extra="forbid", str_strip_whitespace=True, coerce_numbers_to_str=True):
    task: JsonValue
    run_id: str | None = Field(None, min_length=1, max_length=480)
    metadata: dict[str, JsonValue] | None = None
    tenant: str | None = Field(None, min_length=1, max_length=512)
    priority: Literal["high", "normal", "low"] | None = None

    @field_validator("task", mode="plain")
    @classmethod
    def _text_or_object(cls, task: Any) -> Any:
        return task if isinstance(task, dict | list) else _TEXT.validate_python(task)

    @field_validator("run_id", "tenant")
    @classmethod
    def _printable(cls, run_id: str | None) -> str | None:
        if run_id and not run_id.isprintable():
            raise ValueError("an id is printable text")
        return run_id


@dataclass(frozen=True)
class Line:
    number: int
    task: Task


def read_text(path: str) -> str:
    """`-` is standard input."""
    try:
        text = (sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()).decode("utf-8-sig")
    except OSError as error:
        raise ConfigurationError(f"{_name(path)} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigurationError(f"{_name(path)}, line {number}: this is not UTF-8. Save it as UTF-8 text.") from None
    if "\0" in text:
        raise ConfigurationError(f"{_name(path)} holds NUL bytes, as UTF-16 does. Save it as UTF-8 text.")
    return text


def read_tasks(path: str) -> list[Line]:
    """JSON Lines if the name says so or the first line opens an object, and otherwise one task a line."""
    suffix = Path(path).suffix.lower()
    if suffix in (".csv", ".tsv", ".xlsx"):
        raise ConfigurationError(f"{path} is a table: give a .txt file with one task a line, or a .jsonl file.")
    # Joining files leaves a byte order mark at the start of a line, and DOS tools end a file with Ctrl-Z.
    texts = [text.lstrip("\ufeff").strip() for text in re.split(r"\r\n?|\n", read_text(path).rstrip("\x1a"))]
    numbered = [(number, text) for number, text in enumerate(texts, 1) if text]
    if not numbered:
        raise ConfigurationError(f"{_name(path)} holds no tasks: write one a line.")
    as_json = suffix in (".jsonl", ".ndjson", ".json") or re.match(r'\{\s*("|$)|\[\s*(\{|$)', numbered[0][1])
    lines, taken = [], dict[str, int]()
    for number, text in numbered:
        try:
            task = _parse(text) if as_json else Task(task=text)
            if task.run_id and taken.setdefault(task.run_id, number) != number:
                raise ValueError(f"line {taken[task.run_id]} has the run_id {task.run_id!r} too: change one")
        except ValueError as problem:
            raise ConfigurationError(f"{_name(path)}, line {number}: {problem}. Nothing was submitted.") from None
        lines.append(Line(number, task))
    return lines


def _parse(text: str) -> Task:
    if text.startswith("["):
        raise ValueError(f"this is a JSON array: {_SHAPE}")
    try:
        return Task.model_validate_json(f'{{"task": {text}}}' if isinstance(json.loads(text), str) else text)
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON at column {error.colno} ({error.msg}): {_SHAPE}") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{': '.join([*map(repr, first['loc']), first['msg']])}: {_SHAPE}") from None


def _name(path: str) -> str:
    return "Standard input" if path == "-" else path
