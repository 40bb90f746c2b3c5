import asyncio
import json
import re

import aiohttp
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from orchestrations import ChatAgent, Client, FunctionAgent, RunFailed, SequentialOrchestration
from orchestrations.telemetry import instrument
from orchestrations.testing import ScriptedModel, call
from runtime_core import AgentId, ConfigurationError, InProcessRuntime
from runtime_core.internal import observers
from tests.ops.collector import Collector
from tests.ops.held_app import Divide, Divider
from tests.ops.rig import APP, holders, release
from tests.support.waiting import eventually
from worker.telemetry import tracing

TRACE, CALLER = "ab" * 16, "cd" * 8


@pytest.fixture
async def collector():
    async with Collector() as collector:
        yield collector


@pytest.fixture
def provider():
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.named = lambda name: [span for span in exporter.get_finished_spans() if span.name == name]
    provider.spans = exporter.get_finished_spans
    return provider


async def open_request(run):
    async def requests():
        return (await run.status()).requests

    return (await eventually(requests))[0]


async def test_a_run_that_crosses_three_processes_and_waits_for_a_person_is_one_trace(fleet, redis_runtime, collector):
    hosts = await asyncio.gather(*(fleet.start(role, APP, env=collector.env) for role in ("coordinator", "worker")))
    submitted = await fleet.command("submit", "refund", "Private words.", "--run-id=r1", "--detach", env=collector.env)
    assert submitted.code == 0, submitted.err
    run = await Client(await redis_runtime(), "shop").run("r1")
    await run.answer((await open_request(run)).id, approve=True)  # from a process that knows of no trace
    assert (await run.get()).content == "Paid back order-17."
    await asyncio.gather(*(host.terminate() for host in hosts))

    spans = {span.id: span for span in collector.spans}
    (root,) = (span for span in spans.values() if span.parent not in spans)
    assert (root.name, root.parent) == ("submit refund", "")
    assert {span.trace for span in spans.values()} == {root.trace}
    services = {span.resource["service.name"] for span in spans.values()}
    assert services == {"retinue-cli", "retinue-coordinator", "retinue-worker"}
    assert {(spans[span.parent].name, span.name) for span in spans.values() if span.parent} == {
        ("submit refund", "invoke_workflow refund"),
        ("invoke_workflow refund", "invoke_workflow refund"),
        ("invoke_workflow refund", "invoke_agent clerk"),
        ("invoke_agent clerk", "chat ScriptedModel"),
        ("invoke_agent clerk", "execute_tool refund"),
    }
    assert {span.attributes["retinue.run.id"] for span in spans.values() if span.parent} == {"r1"}
    chats = collector.named("chat ScriptedModel")
    assert len(chats) == 2  # the call that was replayed after the answer has no second span
    assert (
        sum(chat.attributes["gen_ai.usage.input_tokens"] for chat in chats) == (await run.status()).usage.input_tokens
    )
    assert b"Private words" not in collector.received and b"order-17" not in collector.received


async def test_the_callers_trace_goes_on_through_the_gateway_and_past_a_killed_worker(fleet, redis_runtime, collector):
    env = collector.env | {"OTEL_SERVICE_NAME": "shop", "RETINUE_LOG_FORMAT": "json"}
    gateway, coordinator, first = await asyncio.gather(
        fleet.start("serve", "--port", 0, env=env, ready="http://127.0.0.1:"),
        fleet.start("coordinator", APP, env=env),
        fleet.start("worker", APP, "--lease", 2, env=env),
    )
    url = re.search(r"http://[\d.:]+", gateway.output)[0]
    body, headers = {"orchestration": "shop.hold", "task": "Go."}, {"traceparent": f"00-{TRACE}-{CALLER}-01"}
    async with aiohttp.request("GET", f"{url}/v1/runs") as read:  # which must begin no trace
        assert read.ok
    async with aiohttp.request("POST", f"{url}/v1/runs", json=body, headers=headers) as response:
        assert response.ok, await response.text()
        run = await Client(await redis_runtime()).run((await response.json())["run_id"])
    await holders(fleet.folder)
    await first.kill()
    release(fleet.folder)
    second = await fleet.start("worker", APP, env=env)
    await run.get()
    await asyncio.gather(*(each.terminate() for each in (gateway, coordinator, second)))

    assert {(span.trace, span.resource["service.name"]) for span in collector.spans} == {(TRACE, "shop")}
    assert [span.name for span in collector.spans if span.parent == CALLER] == ["submit shop.hold"]
    assert [span.attributes["retinue.attempt"] for span in collector.named("invoke_agent holder")] == [2]


async def test_a_collector_that_is_away_stops_neither_runs_nor_a_drain(fleet, client):
    async with Collector() as gone:
        env = gone.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "1"}
    worker = await fleet.start("worker", APP, env=env)
    assert (await (await client.submit("echo", "Hello.")).get()).content == str(worker.pid)
    assert await worker.terminate() == 0


async def test_a_script_gets_its_runs_in_its_own_trace_with_content_if_it_asks(runtime, host, provider):
    def look_up(order: str) -> str:
        """Find an order."""
        return "shipped"

    instrument(runtime, tracer_provider=provider, content=True)
    agent = ChatAgent("clerk", model=ScriptedModel(call("look_up", order="17"), "It has shipped."), tools=[look_up])
    client = await host(SequentialOrchestration([agent], name="desk"))
    with provider.get_tracer("test").start_as_current_span("mine") as mine:
        run = await client.submit("desk", "Where is it?", conversation_id="a/b")
    await run.get()
    await runtime.stop()

    assert {span.context.trace_id for span in provider.spans()} == {mine.context.trace_id}
    (tool,), (_, chat) = provider.named("execute_tool look_up"), provider.named("chat ScriptedModel")
    assert json.loads(tool.attributes["gen_ai.tool.call.arguments"]) == {"order": "17"}
    assert (tool.attributes["gen_ai.tool.call.result"], tool.attributes["gen_ai.conversation.id"]) == ("shipped", "a/b")
    seen = json.loads(chat.attributes["gen_ai.input.messages"])
    assert [message["parts"][0]["type"] for message in seen[-3:]] == ["text", "tool_call", "tool_call_response"]
    assert json.loads(chat.attributes["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "It has shipped."}], "finish_reason": "stop"}
    ]


async def test_a_failed_agent_marks_its_span_without_the_errors_text(runtime, host, provider):
    def fail(messages):
        raise LookupError(messages[-1].content)

    instrument(runtime, tracer_provider=provider)
    client = await host(SequentialOrchestration([FunctionAgent("clerk", fail)], name="desk"))
    with pytest.raises(RunFailed):
        await (await client.submit("desk", "Private words.")).get()
    await runtime.stop()

    (span,) = provider.named("invoke_agent clerk")
    assert (span.status.status_code, span.attributes["error.type"]) == (StatusCode.ERROR, "LookupError")
    assert not any("Private words" in span.to_json() for span in provider.spans())


async def test_a_plain_actors_turn_is_a_child_of_its_callers_span(runtime, provider):
    instrument(runtime, tracer_provider=provider)
    await Divider.register(runtime, "divider", Divider)
    with provider.get_tracer("test").start_as_current_span("mine") as mine:
        await runtime.send_message(Divide(by=2), AgentId("divider", "a"))
    await runtime.stop()
    assert [span.parent.span_id for span in provider.named("turn divider")] == [mine.context.span_id]


@pytest.mark.parametrize("off", [{"OTEL_SDK_DISABLED": "TRUE"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_the_standard_variables_turn_tracing_off(monkeypatch, off):
    for name, value in {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:9", **off}.items():
        monkeypatch.setenv(name, value)
    runtime = InProcessRuntime()
    with tracing("worker", runtime) as span, span("submit"):
        assert list(observers(runtime)) == []


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), ("OTEL_TRACES_EXPORTER", "zipkin")]
)
def test_an_exporter_that_is_not_shipped_is_refused(monkeypatch, name, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:9")
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigurationError, match=name), tracing("worker", InProcessRuntime()):
        pass
