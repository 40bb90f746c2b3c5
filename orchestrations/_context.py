"""What users' code is told of the run that it works for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelContext:
    """Given to middleware, and to an agent's `instructions` and `model` if they are functions. A tool's has more."""

    run_id: str
    agent: str
    metadata: Mapping[str, JsonValue]
    conversation_id: str = ""
    tenant: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    resources: Any = field(default=None, repr=False, compare=False)
    """What the app's `lifespan` yielded in this process."""
