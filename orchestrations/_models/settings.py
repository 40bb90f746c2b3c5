"""A model's settings: which are refused, and what becomes of the others in each request of a tool loop."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from runtime_core import ConfigurationError

_OURS = {"model", "messages", "input", "stream"}
_OF_THE_CLIENT = {"extra_headers", "extra_query"}
_ONLY_WITH_TOOLS = ("tools", "tool_choice", "parallel_tool_calls", "max_tool_calls")

_OWN_TOOLS = "Retinue could not run such calls: give the agent tools="
_OWN_HISTORY = "Retinue keeps each conversation, and sends it whole: submit runs with a conversation_id"
_NO_POLLING = "Retinue reads the reply from the request, and does not poll: raise timeout= for a slow model"
_TEXT_ONLY = "an agent's reply is text: make audio or images in a tool"
_REFUSED = {
    "functions": _OWN_TOOLS,
    "function_call": _OWN_TOOLS,
    "previous_response_id": _OWN_HISTORY,
    "conversation": _OWN_HISTORY,
    "background": _NO_POLLING,
    "background_options": _NO_POLLING,
    "audio": _TEXT_ONLY,
}
_RUN_BY_THE_CLIENT = {
    "function",
    "custom",
    "namespace",
    "computer",
    "computer_use_preview",
    "local_shell",
    "apply_patch",
}

_IMPLIED = {"n", "modalities", "stream_options"}  # on Responses: one reply, as text, with its usage
_NESTED_ON_RESPONSES = {
    "reasoning_effort": ("reasoning", "effort"),
    "verbosity": ("text", "verbosity"),
    "response_format": ("text", "format"),
}


def checked(given: Mapping[str, Any] | None, api: str) -> dict[str, Any]:
    """A copy as plain JSON, without what would only waste money. Raises `ConfigurationError` for what cannot work."""
    settings = dict(given or {})
    settings |= settings.pop("extra_body", None) or {}  # the SDK's name for the same thing
    if taken := sorted(_OURS & settings.keys()):
        raise ConfigurationError(f"Retinue sets {', '.join(taken)} itself: take that out of settings.")
    if misplaced := sorted(_OF_THE_CLIENT & settings.keys()):
        raise ConfigurationError(f"settings go in the request's body: for {misplaced[0]}, pass your own client=.")
    settings = {name: _as_json(name, value) for name, value in settings.items()}
    for name, value in settings.items():
        if value and (reason := _objection(name, value)):
            raise ConfigurationError(f"The setting {name!r} cannot be used, as {reason}.")
    if settings.get("n") not in (None, 1):
        _leave_out(settings, "n", "an agent uses one reply, and the others would be paid for")
    if api == "responses" and settings.get("context_management"):
        _leave_out(settings, "context_management", "every request would be compacted anew. Set context_tokens=")
    return settings


def _as_json(name: str, value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=_plain))
    except (TypeError, ValueError, AttributeError):
        advice = ": give the agent output_type=" if name in ("response_format", "text", "text_format") else ""
        raise ConfigurationError(f"The setting {name!r} has no JSON form{advice}.") from None


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json", exclude_unset=True) if isinstance(value, BaseModel) else dict(value.items())


def _objection(name: str, value: Any) -> str | None:
    if name == "modalities" and value != ["text"]:
        return _TEXT_ONLY
    if name == "prompt_cache_options" and isinstance(value, dict) and value.get("prewarm"):
        return "a request with prewarm gets no reply: leave that out"
    if name == "tools":
        if not (isinstance(value, list) and all(isinstance(tool, dict) for tool in value)):
            return "it is not a list of the server's own tools, such as [{'type': 'web_search'}]"
        return next(filter(None, map(_objection_to_tool, value)), None)
    return _REFUSED.get(name)


def _objection_to_tool(tool: dict[str, Any]) -> str | None:
    """Only a tool that the server runs to its end, within one reply, can stand beside the agent's."""
    kind = tool.get("type")
    local_shell = kind == "shell" and (tool.get("environment") or {}).get("type", "local") == "local"
    if kind in _RUN_BY_THE_CLIENT or local_shell or tool.get("execution") == "client":
        return f"its {kind!r} tool is not run by the server, and {_OWN_TOOLS}"
    if kind == "mcp" and tool.get("require_approval") != "never":
        return (
            "nobody would see its requests for approval: give the agent an MCPServer, or set require_approval='never'"
        )
    return _TEXT_ONLY if kind == "image_generation" else None


def _leave_out(settings: dict[str, Any], name: str, reason: str) -> None:
    del settings[name]
    warnings.warn(f"The setting {name!r} is not sent, as {reason}.", stacklevel=4)


def merged(ours: dict[str, Any], settings: Mapping[str, Any], *, own_format: bool) -> dict[str, Any]:
    """The body of one request. Settings add to what the loop needs, and take nothing away from it.

    With `own_format` the request has an output type, which no format of the settings may contradict.
    """
    body = dict(ours)
    for name, value in (_without_format(settings) if own_format else settings).items():
        if isinstance(value, dict) and isinstance(ours.get(name), dict):
            body[name] = value | ours[name]
        elif isinstance(value, list) and name in ours:
            body[name] = ours[name] + [each for each in value if each not in ours[name]]
        elif value is not None or name not in ours:
            body[name] = value
    # OpenAI refuses these combinations.
    for name in ("prediction",) if body.get("tools") else _ONLY_WITH_TOOLS:
        body.pop(name, None)
    return body


def _without_format(settings: Mapping[str, Any]) -> dict[str, Any]:
    rest = {name: value for name, value in settings.items() if name != "response_format"}
    if isinstance(text := rest.get("text"), dict):
        rest["text"] = {name: value for name, value in text.items() if name != "format"}
    return rest


def fits_format(text: str, form: Mapping[str, Any]) -> bool:
    """Whether an answer is what a `response_format` asks for."""
    from jsonschema import Draft202012Validator
    from referencing import Registry

    try:
        schema = form["json_schema"]["schema"] if form["type"] == "json_schema" else {"type": "object"}
        # An empty registry, or a remote $ref would be fetched.
        return Draft202012Validator(schema, registry=Registry()).is_valid(json.loads(text))
    except Exception:  # not JSON, or a schema that only the server can judge
        return False


def for_responses(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings for Chat Completions, as the Responses API spells them. What it has no name for stays as it is."""
    moved = {name: value for name, value in settings.items() if value is not None and name not in _IMPLIED}
    for name in ("max_tokens", "max_completion_tokens"):
        if name in moved:
            moved["max_output_tokens"] = moved.pop(name)
    for name, (holder, key) in _NESTED_ON_RESPONSES.items():
        if name in moved:
            moved[holder] = {**moved.get(holder, {}), key: _flat(moved.pop(name))}
    if "tool_choice" in moved:
        moved["tool_choice"] = _flat(moved["tool_choice"])
    return moved


def _flat(value: Any) -> Any:
    """Where Chat Completions has `{"type": "x", "x": {...}}`, Responses has those fields beside the type."""
    if not (isinstance(value, dict) and isinstance(inner := value.get(value.get("type")), dict)):
        return value
    tools = {"tools": [_flat(tool) for tool in inner["tools"]]} if "tools" in inner else {}
    return {"type": value["type"], **inner, **tools}
