"""The gateway's /metrics. Its backlog is there even while no worker or coordinator runs."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from fastapi import FastAPI, Response
from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from runtime_core import Backlog, RetinueError, Runtime

from ..telemetry.metrics import EXPOSITION, SECONDS, BacklogGauge

_REDIS_PATIENCE = 2.0


def measure(app: FastAPI, runtime: Runtime) -> None:
    """Call it after the other middleware is added, so that what that refuses is counted too."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    backlog = BacklogGauge(registry)
    app.add_middleware(_Measured, registry=registry)

    @app.get("/metrics", include_in_schema=False)
    async def page() -> Response:
        backlogs: Sequence[Backlog] = ()
        with suppress(RetinueError, TimeoutError):
            backlogs = await asyncio.wait_for(runtime.store.backlog(), _REDIS_PATIENCE)
        backlog.show(backlogs)
        return Response(generate_latest(registry), headers={"Content-Type": EXPOSITION})


class _Measured:
    """A route's label is its template, so that callers cannot add series."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._open = Gauge("retinue_http_requests_open", "Requests in progress, streams included.", registry=registry)
        self._seconds = Histogram(
            "retinue_http_request_seconds",
            "Requests, until their response begins.",
            ["route", "status"],
            registry=registry,
            buckets=SECONDS,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, answered = time.perf_counter(), False

        def observe(status: int) -> None:
            route = getattr(scope.get("route"), "path", "other")
            self._seconds.labels(route, status).observe(time.perf_counter() - began)

        async def send_measured(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                observe(message["status"])
            await send(message)

        try:
            with self._open.track_inprogress():
                await self._app(scope, receive, send_measured)
        except Exception:
            if not answered:  # Starlette sends its 500 from outside all middleware
                observe(500)
            raise
