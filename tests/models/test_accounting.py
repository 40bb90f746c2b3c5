"""What a call costs, and whom its span names."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from orchestrations import ChatAgent, Prices, SequentialOrchestration
from orchestrations._models.servers import Server, server_at
from orchestrations.telemetry import instrument
from runtime_core import InProcessRuntime
from tests.models import providers as p
from tests.models.providers import Raw, chunk

WRITTEN = {"cached_tokens": 200_000, "cache_write_tokens": 700_000}


def chat_reply(**usage):
    return Raw([chunk("stop", content="Hi.") | {"usage": {"prompt_tokens": 1_000_000, **usage}}])


def response_reply():
    usage = {"input_tokens": 1_000_000, "output_tokens": 0, "input_tokens_details": WRITTEN}
    output = [{"type": "message", "content": [{"text": "Hi."}]}]
    return Raw([{"type": "response.completed", "response": {"output": output, "usage": usage}}])


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (p.Provider, chat_reply(prompt_tokens_details=WRITTEN)),
        (p.Provider, chat_reply(prompt_tokens_details={"cached_tokens": 200_000}, cache_creation_input_tokens=700_000)),
        (p.Responses, response_reply()),
    ],
)
@pytest.mark.parametrize(("price", "cost"), [(6.25, 0.5 + 0.1 + 4.375), (None, 0.5 + 0.1 + 3.5)])
async def test_cache_writes_are_counted_and_priced(kind, reply, price, cost, serve, start):
    prices = Prices(input=5, output=30, cached_input=0.5, cache_write=price)
    model = (await serve(default=reply, kind=kind)).model(prices=prices)
    run = await start(ChatAgent("a", model=model), ChatAgent("b", model=model))
    await run.get()
    usage = (await run.status()).usage
    assert (usage.cache_write_tokens, usage.total_tokens, usage.cost) == (1_400_000, 2_000_000, pytest.approx(2 * cost))


@pytest.mark.parametrize(("kind", "name"), [(p.Provider, "openai_compatible"), (p.Azure, "azure.ai.openai")])
async def test_a_span_names_the_provider_and_the_server(kind, name, serve):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    server = await serve(chat_reply(prompt_tokens_details=WRITTEN), kind=kind)
    async with InProcessRuntime() as runtime:
        instrument(runtime, tracer_provider=provider)
        await (await SequentialOrchestration([ChatAgent("a", model=server.model())]).invoke("Go.", runtime)).get()
    [said] = [span.attributes for span in exporter.get_finished_spans() if span.name == "chat m"]
    assert (said["gen_ai.provider.name"], said["gen_ai.usage.cache_creation.input_tokens"]) == (name, 700_000)
    assert f"http://{said['server.address']}:{said['server.port']}" == server.root


@pytest.mark.parametrize(
    ("host", "provider"),
    [
        ("api.openai.com", "openai"),
        ("eu.api.openai.com", "openai"),
        ("shop.openai.azure.com", "azure.ai.openai"),
        ("generativelanguage.googleapis.com", "gcp.gemini"),
        ("europe-west4-aiplatform.googleapis.com", "gcp.vertex_ai"),
        ("bedrock-runtime.us-east-1.amazonaws.com", "aws.bedrock"),
        ("api.groq.com", "groq"),
        ("api.x.ai", "x_ai"),
        ("box.ai", "openai_compatible"),
    ],
)
def test_the_provider_is_told_from_the_address_alone(host, provider):
    assert server_at(f"https://user:secret@{host}/v1") == Server(provider, host, 443)
