"""Spans for turns, model calls and tool calls, by OpenTelemetry's GenAI conventions."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from .._agents.probes import probes
from .._agents.turn import AgentTurn
from .._messages import ToolCall
from .._models.openai import OpenAIModel
from .._models.protocol import Model, ModelRequest, ModelResponse
from .._runs.state import current_trace
from .content import messages_json
from .seam import on_failure
from .subject import Subject, ending_of, model_name, subject_of

_W3C = TraceContextTextMapPropagator()

_traced_turn: ContextVar[tuple["Tracing", Subject] | None] = ContextVar("retinue_traced_turn", default=None)


class Tracing:
    """The observer of one runtime."""

    def __init__(self, provider: trace.TracerProvider | None, process: str, content: bool) -> None:
        self.content = content
        self._tracer = trace.get_tracer("retinue", tracer_provider=provider)
        self._process = process
        if _CALLS not in probes:
            probes.append(_CALLS)

    def carrier(self) -> str:
        headers: dict[str, str] = {}
        _W3C.inject(headers)
        return " ".join(headers.values())

    @contextmanager
    def turn(self, claim: Any, envelope: Any) -> Iterator[None]:
        subject = subject_of(claim, envelope)
        name, attributes = _describe(subject)
        attributes |= {
            "retinue.actor": subject.actor,
            "retinue.message.type": envelope.type_name or "outcome",
            "retinue.process": self._process,
            "retinue.attempt": 1 + claim.failures + claim.crashes,
        }
        # All of a manager's turns hang from its first, so a long run is a wide trace and not a deep one, and an
        # answer that comes from another trace, or from none, is only a link.
        parent, cause = _context(subject.run_trace or envelope.trace), _span_context(_context(envelope.trace))
        links = [Link(cause)] if cause.is_valid and cause.trace_id != _span_context(parent).trace_id else []
        with self.span(name, attributes, context=parent, links=links) as span:
            # A turn has a context of its own, which ends with it.
            _traced_turn.set((self, subject))
            on_failure.set(partial(self._fail, span))
            if subject.orchestration:
                current_trace.set(self.carrier())
            yield

    def dead_letter(self, claim: Any) -> None:
        """The span of the last try has the error already."""

    @contextmanager
    def span(self, name: str, attributes: Mapping[str, Any], **options: Any) -> Iterator[Span]:
        with self._tracer.start_as_current_span(
            name, attributes=attributes, record_exception=False, set_status_on_exception=False, **options
        ) as span:
            try:
                yield span
            except BaseException as error:
                self._fail(span, error)
                raise

    def _fail(self, span: Span, error: BaseException) -> None:
        if ending_of(error) == "interrupted":
            span.set_attribute("retinue.interrupted", True)
            return
        span.set_attribute("error.type", type(error).__name__)
        span.set_status(StatusCode.ERROR, str(error) if self.content else None)  # errors often quote content
        if self.content:
            span.record_exception(error)


class _Calls:
    """One for the process. It leaves the turns of other runtimes alone."""

    async def model_call(
        self, turn: AgentTurn, model: Model, request: ModelRequest, proceed: Callable[[], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        if not (traced := _traced_turn.get()):
            return await proceed()
        (tracing, subject), name = traced, model_name(model)
        attributes = _genai("chat", subject, turn.view.agent) | {
            "gen_ai.provider.name": "openai" if isinstance(model, OpenAIModel) else type(model).__name__,
            "gen_ai.request.model": name,
            "gen_ai.output.type": "json" if request.output_type else "text",
        }
        with tracing.span(f"chat {name}", attributes, kind=SpanKind.CLIENT) as span:
            content = tracing.content and span.is_recording()
            if content:
                span.set_attribute("gen_ai.input.messages", messages_json(request.messages))
            response = await proceed()
            span.set_attributes(
                {
                    "gen_ai.response.finish_reasons": [response.finish_reason],
                    "gen_ai.usage.input_tokens": response.usage.input_tokens,
                    "gen_ai.usage.output_tokens": response.usage.output_tokens,
                    "gen_ai.usage.cache_read.input_tokens": response.usage.cached_tokens,
                }
            )
            if content:
                output = messages_json([response.message], finish_reason=response.finish_reason)
                span.set_attribute("gen_ai.output.messages", output)
            return response

    async def tool_call(self, turn: AgentTurn, call: ToolCall, proceed: Callable[[], Awaitable[str]]) -> str:
        if not (traced := _traced_turn.get()):
            return await proceed()
        tracing, subject = traced
        attributes = _genai("execute_tool", subject, turn.view.agent) | {
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
        }
        with tracing.span(f"execute_tool {call.name}", attributes) as span:
            if tracing.content:
                span.set_attribute("gen_ai.tool.call.arguments", call.arguments)
            result = await proceed()
            if tracing.content:
                span.set_attribute("gen_ai.tool.call.result", result)
            return result


_CALLS = _Calls()


def _describe(subject: Subject) -> tuple[str, dict[str, Any]]:
    if subject.agent:
        return f"invoke_agent {subject.agent}", _genai("invoke_agent", subject, subject.agent)
    if subject.orchestration:
        return f"invoke_workflow {subject.orchestration}", _genai("invoke_workflow", subject, subject.orchestration)
    return f"turn {subject.type}", {}


def _genai(operation: str, subject: Subject, agent: str) -> dict[str, Any]:
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.agent.name": agent,
        "gen_ai.conversation.id": subject.conversation_id,
        "retinue.run.id": subject.run_id,
    }


def _context(carrier: str) -> context.Context:
    parent, _, state = carrier.partition(" ")
    return _W3C.extract({"traceparent": parent, "tracestate": state}, context.Context())


def _span_context(within: context.Context) -> trace.SpanContext:
    return trace.get_current_span(within).get_span_context()
