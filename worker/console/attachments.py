"""The files of `retinue submit --attach`."""

import mimetypes
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrations import ChatMessage, File
from orchestrations.internal import media_type_of
from runtime_core import ConfigurationError


def with_attachments(text: str, paths: Sequence[Path]) -> ChatMessage:
    return ChatMessage(content=text, files=tuple(map(_read, paths)))


def _read(path: Path) -> File:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ConfigurationError(f"{path} cannot be attached: {error.strerror}.") from None
    name = path.name.encode(errors="replace").decode()  # a file's name need not be UTF-8
    return File(data=data, media_type=_media_type(name, data), name=name)


def _media_type(name: str, data: bytes) -> str:
    """The content counts for more than the name, whose meaning differs between systems: `.ts` may be a video."""
    if known := media_type_of(data):
        return known
    guessed, compression = mimetypes.guess_type(name)
    with suppress(UnicodeDecodeError):
        if "\0" not in data.decode():
            return guessed if guessed and guessed.startswith("text/") else "text/plain"
    return guessed if guessed and not compression else "application/octet-stream"
