"""Prometheus metrics of one process, and of several as one."""

import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from orchestrations import Model, ModelRequest, ModelResponse, ToolCall
from orchestrations.internal import Probe, ending_of, model_name
from runtime_core import AgentId, Backlog, Runtime
from runtime_core.internal import ObservedTurn, this_process

EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"
SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
_BACKLOG = "retinue_backlog"


class BacklogGauge:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._gauge = Gauge(_BACKLOG, "Actors with mail, in the namespace.", ["type", "state"], registry=registry)

    def show(self, backlogs: Sequence[Backlog]) -> None:
        self._gauge.clear()
        for backlog in backlogs:
            for state in ("ready", "retrying", "blocked"):
                self._gauge.labels(backlog.type, state).set(getattr(backlog, state))


class Metrics(Probe):
    """No label is a run, a conversation or an actor's key, so the number of series does not grow with use."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def seconds(name: str, text: str, *labels: str) -> Histogram:
            return Histogram(f"retinue_{name}_seconds", text, [*labels, "outcome"], registry=registry, buckets=SECONDS)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"retinue_{name}", text, labels, registry=registry)

        self._turns = seconds("turn", "Turns, with their commit.", "type")
        self._model_calls = seconds("model_call", "Attempts at a model call.", "agent", "model")
        self._tool_calls = seconds("tool_call", "Tries of a tool.", "agent", "tool")
        self._tokens = counter("tokens", "Tokens that models reported.", "agent", "model", "kind")
        self._retries = counter("retries", "Turns for a message whose handler had raised.", "type")
        self._reclaims = counter("reclaims", "Turns for a message that a process had died holding.", "type")
        self._dead_letters = counter("dead_letters", "Messages that this process gave up on.", "type")
        self._backlog = BacklogGauge(registry)
        Gauge("retinue_slots", "Turns that it may take at once.", registry=registry).set(this_process(runtime).slots)
        Gauge("retinue_slots_busy", "Slots in use.", registry=registry).set_function(lambda: this_process(runtime).busy)

    @contextmanager
    def turn(self, turn: ObservedTurn) -> Iterator[None]:
        type = turn.actor.type
        if turn.failures:
            self._retries.labels(type).inc()
        if turn.crashes:
            self._reclaims.labels(type).inc()
        with _timed(self._turns, type):
            yield

    def dead_letter(self, actor: AgentId) -> None:
        self._dead_letters.labels(actor.type).inc()

    async def model_call(
        self, agent: str, model: Model, request: ModelRequest, proceed: Callable[[], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        labels = agent, model_name(model)
        with _timed(self._model_calls, *labels):
            response = await proceed()
        for kind in ("input", "output", "cached", "cache_write"):
            self._tokens.labels(*labels, kind).inc(max(0, getattr(response.usage, f"{kind}_tokens")))
        return response

    async def tool_call(self, agent: str, call: ToolCall, proceed: Callable[[], Awaitable[str]]) -> str:
        with _timed(self._tool_calls, agent, call.name):
            return await proceed()

    def render(self, backlogs: Sequence[Backlog]) -> bytes:
        for type in this_process(self._runtime).types:  # `increase()` misses the first event of a new series
            for counter in (self._retries, self._reclaims, self._dead_letters):
                counter.labels(type)
        self._backlog.show(backlogs)
        return generate_latest(self._registry)


class Merged(Collector):
    """The pages of several processes, told apart by a `process` label. The backlog, which they share, comes once."""

    def __init__(self, pages: Sequence[str]) -> None:
        self._pages = pages

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for number, page in enumerate(self._pages):
            for family in text_string_to_metric_families(page):
                merged = families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                if family.name == _BACKLOG:
                    merged.samples = merged.samples or family.samples
                else:
                    merged.samples += [s._replace(labels={**s.labels, "process": str(number)}) for s in family.samples]
        return families.values()

    def render(self) -> bytes:
        return generate_latest(self)


@contextmanager
def _timed(histogram: Histogram, *labels: str) -> Iterator[None]:
    began, outcome = time.perf_counter(), "ok"
    try:
        yield
    except BaseException as error:
        outcome = ending_of(error)
        raise
    finally:
        histogram.labels(*labels, outcome).observe(time.perf_counter() - began)
