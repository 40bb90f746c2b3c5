"""A file in a message, such as a PDF, an image or a recording."""

import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any

from pydantic import Field, FieldSerializationInfo, ValidationInfo, field_serializer, field_validator, model_validator

from ._values import Value

FILE_ID = "file-[0-9a-f]{32}"

_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF.{4}WEBP",
    "application/pdf": rb"%PDF-\d",
    "audio/wav": rb"RIFF.{4}WAVE",
    "audio/mpeg": rb"ID3[\x02-\x04]",
}
_TEXT_FORMATS = ("json", "xml", "yaml", "x-yaml", "toml", "x-ndjson", "sql", "javascript")


class FoundFiles(dict[str, "File"]):
    """By id. As the context of a JSON dump, it takes the files that are met, and their data is left out."""


class File(Value, frozen=True):
    """`File(data=pdf, media_type="application/pdf", name="bill.pdf")`. In JSON, `data` is base64.

    A conversation stores the data once. Events and the hooks of patterns get a reference, whose `data` is None.
    """

    data: bytes | None = Field(default=None, repr=False, strict=True)
    media_type: str
    name: str | None = Field(default=None, max_length=255)
    id: str = Field(default="", pattern=f"^{FILE_ID}$")
    """Made from the data."""
    size: int = 0
    """Of the data, in bytes."""

    @model_validator(mode="before")
    @classmethod
    def _identified(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, Mapping):
            return given
        data = given.get("data")
        if data is None and given.get("id"):
            return given
        if isinstance(data, str) and (info.mode == "json" or given.get("id")):  # the second is a dumped file
            data = b64decode(data, validate=True)
        if not isinstance(data, bytes | bytearray | memoryview):
            raise ValueError("a file's data is bytes, such as path.read_bytes() or text.encode()")
        data = bytes(data)
        return {**given, "data": data, "id": f"file-{sha256(data).hexdigest()[:32]}", "size": len(data)}

    @field_validator("media_type")
    @classmethod
    def _plain_type(cls, given: str) -> str:
        plain = given.partition(";")[0].strip().lower()
        if len(plain) > 255 or not _MEDIA_TYPE.fullmatch(plain):
            raise ValueError("a media type is written like application/pdf or image/png")
        return plain

    @field_serializer("data", when_used="json-unless-none")
    def _as_base64(self, data: bytes, info: FieldSerializationInfo) -> str | None:
        if isinstance(info.context, FoundFiles):
            info.context[self.id] = self
            return None
        return b64encode(data).decode()


def reference(file: File) -> File:
    return file.model_copy(update={"data": None})


def described(file: File) -> dict[str, Any]:
    """A reference, as plain data."""
    return file.model_dump(exclude={"data"}, exclude_none=True)


def files_in(record: Mapping[str, Any]) -> tuple[File, ...]:
    """The references that a step's record or an event's data has under `files`."""
    return tuple(map(File.model_validate, record.get("files", ())))


def dumped_file(value: dict[str, Any]) -> File | None:
    """The file or the reference of which `value` is the plain form, if it is one."""
    if {"id", "media_type", "size"} <= value.keys() <= File.model_fields.keys():
        with suppress(ValueError):
            return File.model_validate(value)
    return None


def label(file: File) -> str:
    return f"{file.name or file.id} ({file.media_type})"


def is_text(file: File) -> bool:
    kind, _, form = file.media_type.partition("/")
    return kind == "text" or form.rpartition("+")[2] in _TEXT_FORMATS


def media_type_of(data: bytes) -> str | None:
    """By the first bytes, for the formats that models take."""
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, data, re.DOTALL)), None)
