"""What users' code is told of the run that it works for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue


@dataclass(frozen=True, slots=True, kw_only=True)
class RunContext:
    """What every context has, but for `metadata`: release 1.0 published that in a different place in each."""

    run_id: str
    agent: str
    conversation_id: str = ""
    tenant: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    resources: Any = field(default=None, repr=False, compare=False)
    """What the app's `lifespan` yielded in this process."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelContext(RunContext):
    """Given to middleware, and to an agent's `instructions` and `model` if they are functions."""

    metadata: Mapping[str, JsonValue]
