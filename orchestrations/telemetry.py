"""OpenTelemetry traces for a program that embeds a runtime."""

import os
from typing import TYPE_CHECKING

from runtime_core import ConfigurationError, Runtime
from runtime_core.internal import observers

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

__all__ = ["instrument"]

_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def instrument(
    runtime: Runtime, *, tracer_provider: "TracerProvider | None" = None, content: bool | None = None
) -> None:
    """Trace the runtime's turns, and make the runs and messages that it sends part of the current trace.

    Args:
        tracer_provider: By default the global one.
        content: Record prompts, replies, tool arguments and results, and errors' texts. By default, only if
            `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT` says so.
    """
    try:
        import opentelemetry.trace  # noqa: F401
    except ImportError:
        raise ConfigurationError("Tracing needs OpenTelemetry: install Retinue's `telemetry` extra.") from None
    from ._telemetry.traces import Tracing

    if content is None:
        content = os.environ.get(_CONTENT, "").strip().lower() in ("true", "span_only", "span_and_event")
    observers(runtime).add(Tracing(tracer_provider, runtime.name, content))
