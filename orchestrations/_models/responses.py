"""The Responses API, used without state on the server: any worker can go on with a conversation."""

from collections.abc import Iterator
from typing import Any

from .._files import File
from .._messages import Usage
from .attachments import AUDIO_FORMATS, IMAGES, PDF, data_url, file_name
from .conversation import Outgoing
from .dialect import Dialect
from .protocol import ModelRequest
from .reply import ErrorInReply, IncomingReply, PartialCall, argument_text

_ENDS = {"response.completed", "response.incomplete", "response.failed"}
_UNFINISHED = {"queued", "in_progress", "cancelled"}


class Response(IncomingReply):
    path = "/responses"
    takes_from_user = (*IMAGES, PDF)
    takes_from_tool = (*IMAGES, PDF, *AUDIO_FORMATS)
    _speaking: int | None = None

    @staticmethod
    def body(request: ModelRequest, messages: list[Outgoing], dialect: Dialect, stream: bool) -> dict[str, Any]:
        body: dict[str, Any] = {"input": [item for message in messages for item in _items(message)], "store": False}
        if "no_encrypted_reasoning" not in dialect.adjustments:
            body["include"] = ["reasoning.encrypted_content"]
        if request.tools:
            body["tools"] = [{"type": "function", **tool, "strict": False} for tool in dialect.tools(request)]
        if form := dialect.format(request):
            schema = dialect.output_schema(request) if form == "json_schema" else {}
            body["text"] = {"format": {"type": form, **schema}}
        return body

    def add(self, chunk: dict[str, Any]) -> None:
        kind = chunk.get("type")
        if kind == "response.output_text.delta":
            self._say_in(chunk.get("output_index"), chunk["delta"])
        elif kind == "error":
            raise ErrorInReply(chunk)
        elif kind in _ENDS:
            self._end(chunk["response"])
        elif chunk.get("object") == "response":
            self._end(chunk)

    def _say_in(self, item: int | None, text: str) -> None:
        """A reply may hold several messages, such as a comment and then the answer."""
        self.say(f"\n\n{text}" if self.texts and item != self._speaking else text)
        self._speaking = item

    def _end(self, response: dict[str, Any]) -> None:
        if response.get("error") or response.get("status") == "failed":
            raise ErrorInReply(response.get("error"))
        if response.get("status") in _UNFINISHED:
            return
        streamed = bool(self.texts)
        for index, item in enumerate(response.get("output") or ()):
            if item["type"] == "function_call":
                self.calls.append(PartialCall(item.get("call_id", ""), item["name"], argument_text(item["arguments"])))
            elif item["type"] == "reasoning" and item.get("encrypted_content"):
                self.kept.setdefault("reasoning", []).append(item)
            elif item["type"] == "message":
                if item.get("phase"):
                    self.kept["phase"] = item["phase"]
                for part in item["content"]:
                    self.refusal += part.get("refusal") or ""
                    if part.get("text") and not streamed:
                        self._say_in(index, part["text"])
        if cut := (response.get("incomplete_details") or {}).get("reason"):
            self.finish = "content_filter" if cut == "content_filter" else "length"
        else:
            self.finish = "tool_calls" if self.calls else "stop"
        if usage := response.get("usage"):
            details = usage.get("input_tokens_details") or {}
            self.usage = Usage(
                model_calls=1,
                input_tokens=usage["input_tokens"],
                output_tokens=usage["output_tokens"],
                cached_tokens=details.get("cached_tokens") or 0,
                cache_write_tokens=details.get("cache_write_tokens") or 0,
            )


def _image(url: str) -> dict[str, Any]:
    return {"type": "input_image", "image_url": url, "detail": "auto"}


def _part(file: File) -> dict[str, Any]:
    if file.media_type in IMAGES:
        return _image(data_url(file))
    if file.media_type in AUDIO_FORMATS:
        return {"type": "input_audio", "audio_url": data_url(file)}
    return {"type": "input_file", "filename": file_name(file), "file_data": data_url(file)}


def _parts(message: Outgoing) -> list[dict[str, Any]]:
    return [{"type": "input_text", "text": message.text}, *map(_image, message.images), *map(_part, message.files)]


def _items(message: Outgoing) -> Iterator[dict[str, Any]]:
    text = message.text
    yield from message.kept.get("reasoning", ())
    if message.role == "tool":
        output = _parts(message) if message.files else text
        yield {"type": "function_call_output", "call_id": message.call_id, "output": output}
    elif message.images or message.files:
        yield {"type": "message", "role": message.role, "content": _parts(message)}
    elif text:
        phase = {"phase": message.kept["phase"]} if "phase" in message.kept else {}
        yield {"type": "message", "role": message.role, "content": text, **phase}
    for call in message.calls:
        yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
