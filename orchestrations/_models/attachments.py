"""A conversation's files, put where an API takes them."""

import logging
from base64 import b64encode
from collections.abc import Collection, Sequence
from contextlib import suppress

from .._errors import ModelError
from .._files import File, is_text, label
from .._messages import ChatMessage

logger = logging.getLogger("retinue.models")

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"
AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/wave": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}

_FROM_TOOLS = "These are the files of the tool results above, in their order."


def with_files_fitted(
    messages: Sequence[ChatMessage], model: str, from_user: Collection[str], from_tool: Collection[str]
) -> Sequence[ChatMessage]:
    """The messages, with only such files as the API takes in their role. Text files become text.

    A tool's or a system message's file that the API takes only from a user follows in a message of its own.

    Raises:
        ModelError: The message that the model is to answer has a file of another type. Anywhere else the model gets
            a note instead, since one such file would otherwise fail every later run of the conversation.
    """
    if not any(message.files for message in messages):
        return messages
    fitted: list[ChatMessage] = []
    moved: list[File] = []
    for place, message in enumerate(messages, 1):
        following = messages[place].role if place < len(messages) else None
        takes = {"user": from_user, "tool": from_tool}.get(message.role, ())
        texts, files = [message.content], []
        for file in message.files:
            if (text := _text_of(file)) is not None:
                texts.append(f"The file {label(file)}:\n{text}")
            elif file.media_type in takes:
                files.append(file)
            elif file.media_type in from_user and message.role != "assistant":
                moved.append(file)
            elif message.role == "user" and following is None:
                raise ModelError(
                    f"{model} cannot be sent the file {label(file)}. Its API takes UTF-8 text and "
                    f"{', '.join(from_user)}: convert the file first, as in a FunctionAgent."
                )
            else:
                logger.info("%s is sent a note in place of a file of the type %s", model, file.media_type)
                texts.append(f"(The file {label(file)} is attached, but it cannot be shown to you.)")
        fitted.append(message.model_copy(update={"content": "\n\n".join(filter(None, texts)), "files": tuple(files)}))
        if moved and following != message.role:  # nothing may come between the results of one reply's calls
            fitted.append(ChatMessage(content=_FROM_TOOLS if message.role == "tool" else "", files=tuple(moved)))
            moved = []
    return fitted


def _data_of(file: File) -> bytes:
    if file.data is None:
        raise ModelError(f"The file {label(file)} has no data: take it from run.transcript(), which loads it.")
    return file.data


def _text_of(file: File) -> str | None:
    with suppress(UnicodeDecodeError):
        return _data_of(file).decode("utf-8-sig") if is_text(file) else None
    return None


def base64_of(file: File) -> str:
    return b64encode(_data_of(file)).decode()


def data_url(file: File) -> str:
    return f"data:{file.media_type};base64,{base64_of(file)}"


def file_name(file: File) -> str:
    """Of a PDF, which the APIs take only with a name."""
    return file.name or f"{file.id}.pdf"
