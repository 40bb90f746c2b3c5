"""The Chat Completions API, as OpenAI and those who imitate it speak it."""

from collections.abc import Callable
from typing import Any

from .._files import File
from .._messages import Usage
from . import reasoning
from .attachments import AUDIO_FORMATS, IMAGES, PDF, base64_of, data_url, file_name
from .conversation import Outgoing
from .dialect import Dialect
from .protocol import ModelRequest
from .reply import ErrorInReply, IncomingReply, PartialCall, argument_text

_PLAIN = {"role", "content"}
# What Gemini takes in place of a signature, on a call that another model made.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatCompletion(IncomingReply):
    path = "/chat/completions"
    takes_from_user = (*IMAGES, PDF, *AUDIO_FORMATS)
    takes_from_tool = ()

    def __init__(self, on_text: Callable[[str], None]) -> None:
        super().__init__(on_text)
        self._open: dict[int | None, PartialCall] = {}

    @staticmethod
    def body(request: ModelRequest, messages: list[Outgoing], dialect: Dialect, stream: bool) -> dict[str, Any]:
        body: dict[str, Any] = {"messages": [_wire(message, dialect) for message in messages]}
        if stream and "no_stream_options" not in dialect.adjustments:
            body["stream_options"] = {"include_usage": True}
        if request.tools:
            # No format beside tools: servers that enforce it with a grammar leave the model no way to call one.
            body["tools"] = [{"type": "function", "function": tool} for tool in dialect.tools(request)]
            if "tools_without_reasoning" in dialect.adjustments:
                body["reasoning_effort"] = "none"
        elif form := dialect.format(request):
            body["response_format"] = {"type": form}
            if form == "json_schema":
                body["response_format"][form] = dialect.output_schema(request)
        return body

    def add(self, chunk: dict[str, Any]) -> None:
        if chunk.get("error"):
            raise ErrorInReply(chunk["error"])
        if usage := chunk.get("usage"):
            self.usage = _usage(usage)
        for choice in chunk.get("choices") or ():
            if choice.get("index"):
                continue
            self.finish = choice.get("finish_reason") or self.finish
            delta = choice.get("delta") or choice.get("message") or {}
            if content := delta.get("content"):
                self.say(content if isinstance(content, str) else self._text_among(content))
            if not delta.keys() <= _PLAIN:
                self._add_rest(delta, whole="message" in choice)

    def _text_among(self, parts: list[dict[str, Any]]) -> str:
        """Mistral's reasoning models send a list of parts, of which only some are the answer."""
        for part in parts:
            reasoning.collect_part(self.kept, part)
        return "".join(part.get("text", "") for part in parts)

    def _add_rest(self, delta: dict[str, Any], *, whole: bool) -> None:
        self.refusal += delta.get("refusal") or ""
        reasoning.collect(self.kept, delta)
        if extra := delta.get("extra_content"):
            self.kept["extra_content"] = extra
        for position, part in enumerate(delta.get("tool_calls") or ()):
            self._add_call(part, position if whole else part.get("index"))

    def _add_call(self, part: dict[str, Any], index: int | None) -> None:
        function, id = part.get("function") or {}, part.get("id") or ""
        name, arguments = function.get("name") or "", argument_text(function.get("arguments"))
        call = self._open.get(index)
        # The index may be missing or always 0, and the id too: then a name after whole arguments starts a call.
        if (
            call is None
            or (id and call.id and id != call.id and (name or index is None))
            or (name and not id and call.name and call.arguments.endswith("}") and arguments[:1] in "{")
        ):
            call = self._open[index] = PartialCall(id)
            self.calls.append(call)
        call.id = call.id or id
        if name != call.name:  # some repeat the name in every delta
            call.name += name
        call.arguments += arguments
        call.extra = part.get("extra_content") or call.extra


def _usage(usage: dict[str, Any]) -> Usage:
    read = usage.get("prompt_tokens") or 0
    details = usage.get("prompt_tokens_details") or {}
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    # OpenAI's name, and those of gateways to Anthropic.
    stored = details.get("cache_write_tokens") or details.get("cache_creation_tokens")
    stored = stored or usage.get("cache_creation_input_tokens")
    # Gemini counts reasoning in the total alone.
    written = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - read)
    return Usage(
        model_calls=1,
        input_tokens=read,
        output_tokens=written,
        cached_tokens=cached or 0,
        cache_write_tokens=stored or 0,
    )


def _part(file: File) -> dict[str, Any]:
    if file.media_type in IMAGES:
        return {"type": "image_url", "image_url": {"url": data_url(file)}}
    if form := AUDIO_FORMATS.get(file.media_type):
        return {"type": "input_audio", "input_audio": {"data": base64_of(file), "format": form}}
    return {"type": "file", "file": {"filename": file_name(file), "file_data": data_url(file)}}


def _wire(message: Outgoing, dialect: Dialect) -> dict[str, Any]:
    text = message.text
    wire: dict[str, Any] = {"role": message.role, "content": text, **message.kept}
    extras = wire.pop("calls", {})
    if message.call_id:
        wire["tool_call_id"] = message.call_id
    if message.images or message.files:
        wire["content"] = [{"type": "text", "text": text}] if text else []
        wire["content"] += [{"type": "image_url", "image_url": {"url": url}} for url in message.images]
        wire["content"] += map(_part, message.files)
    if message.calls:
        wire["content"] = text or None
        wire["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            | ({"extra_content": extras[call.id]} if call.id in extras else {})
            for call in message.calls
        ]
        if "signed_calls" in dialect.adjustments:
            wire["tool_calls"][0].setdefault("extra_content", _UNSIGNED)
    if message.role == "assistant" and "reasoned_calls" in dialect.adjustments:
        wire.setdefault("reasoning_content", "")
    if message.kept:
        reasoning.restore(wire)
    return wire
