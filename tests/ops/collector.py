"""An OTLP/HTTP collector on loopback."""

from dataclasses import dataclass

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict
    resource: dict


class Collector:
    def __init__(self):
        self.spans = []
        self.received = b""

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/v1/traces", self._receive)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._runner.addresses[0][1]}"}
        return self

    async def __aexit__(self, *exception):
        await self._runner.cleanup()

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    async def _receive(self, request):
        body = await request.read()
        self.received += body
        for process in ExportTraceServiceRequest.FromString(body).resource_spans:
            for span in (span for scope in process.scope_spans for span in scope.spans):
                ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
                self.spans.append(Span(span.name, *ids, _plain(span), _plain(process.resource)))
        return web.Response(content_type="application/x-protobuf")


def _plain(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}
