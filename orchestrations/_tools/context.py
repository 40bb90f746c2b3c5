"""What a tool can know about its call."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import JsonValue


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolContext:
    """Given to a parameter of this type. `idempotency_key` is the same in every try of one call."""

    run_id: str
    agent: str
    idempotency_key: str
    metadata: Mapping[str, JsonValue]
