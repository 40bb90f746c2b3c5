"""Sending a process's spans where the standard OTEL_* variables say."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Protocol

from runtime_core import ConfigurationError, Runtime

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

_FLUSH_MS = 5000


class StartSpan(Protocol):
    def __call__(self, name: str, headers: Mapping[str, str] | None = None) -> AbstractContextManager[object]:
        """A span that the runs submitted inside it belong to. It continues the `traceparent` in `headers`."""


@contextmanager
def tracing(role: str, runtime: Runtime) -> Iterator[StartSpan]:
    """Trace the runtime if the environment names a collector, and send the last spans at the end."""
    if not _wanted():
        yield lambda name, headers=None: nullcontext()
        return
    provider = _provider(role, runtime.name)

    from opentelemetry import propagate, trace

    from orchestrations.telemetry import instrument

    instrument(runtime, tracer_provider=provider)
    tracer = provider.get_tracer("retinue")

    def span(name: str, headers: Mapping[str, str] | None = None) -> AbstractContextManager[object]:
        parent = propagate.extract(headers) if headers else None
        kind = trace.SpanKind.PRODUCER
        return tracer.start_as_current_span(name, parent, kind, record_exception=False, set_status_on_exception=False)

    try:
        yield span
    finally:
        provider.force_flush(_FLUSH_MS)


def _setting(*names: str) -> str:
    return next(filter(None, (os.environ.get(f"OTEL_{name}", "").strip().lower() for name in names)), "")


def _wanted() -> bool:
    exporter = _setting("TRACES_EXPORTER")
    if _setting("SDK_DISABLED") == "true" or exporter == "none":
        return False
    return bool(exporter or _setting("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT"))


def _provider(role: str, process: str) -> "TracerProvider":
    """The one that the app has set up, if any. Otherwise ours, which the app's own spans then use too."""
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
    except ImportError:
        raise ConfigurationError(
            "OTEL_* variables ask for traces: install Retinue's `telemetry` extra, or set OTEL_TRACES_EXPORTER=none."
        ) from None
    if isinstance(existing := trace.get_tracer_provider(), TracerProvider):
        return existing
    exporter = _setting("TRACES_EXPORTER") or "otlp"
    if exporter not in ("otlp", "console"):
        raise ConfigurationError(f"OTEL_TRACES_EXPORTER is {exporter!r}: set it to otlp, console or none.")
    protocol = _setting("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL")
    if exporter == "otlp" and protocol not in ("", "http/protobuf"):
        raise ConfigurationError(
            f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}: set it to http/protobuf, with the collector's HTTP port."
        )
    ours = Resource.create({"service.name": f"retinue-{role}", "service.instance.id": process})
    try:
        provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()))
        provider.add_span_processor(
            BatchSpanProcessor(OTLPSpanExporter() if exporter == "otlp" else ConsoleSpanExporter())
        )
    except ValueError as error:
        raise ConfigurationError(f"An OTEL_* variable cannot be used ({error}): correct it.") from None
    trace.set_tracer_provider(provider)
    return provider
