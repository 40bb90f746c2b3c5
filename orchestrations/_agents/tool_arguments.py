"""Reading the arguments that a model wrote."""

import json
from typing import Any

from .._messages import ToolCall
from .._models.text import storable


def read_arguments(call: ToolCall) -> dict[str, Any]:
    """Raises `ValueError`, worded for the model."""
    try:
        arguments = json.loads(call.arguments.strip() or "{}", strict=False, parse_int=_integer, parse_constant=str)
        # What cannot be stored, such as half a surrogate pair, could not be shown in an event or a request.
        arguments = json.loads(storable(json.dumps(arguments, ensure_ascii=False)))
    except (ValueError, RecursionError):
        arguments = ""
    if not isinstance(arguments, dict | None):
        raise ValueError("They are not one complete JSON object.")
    return arguments or {}


def _integer(digits: str) -> int | str:
    """Beyond 64 bits it stays text, which can be stored, and which an `int` parameter still takes."""
    return int(digits) if -(2**63) <= int(digits) < 2**63 else digits
