"""The gateway as an ASGI app."""

import asyncio
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from orchestrations import Client
from runtime_core import BrokerUnavailable, RetinueError, Runtime

from . import chat, fleet, inbox, run_page, runs
from .access import Access
from .context import Gateway, Here, Span
from .errors import ErrorBody, Refusal, respond
from .queries import check_query

_DASHBOARD = Path(__file__).parent.parent / "dashboard"
_PROBE_TIMEOUT = 2.0

_own = APIRouter(include_in_schema=False)


async def _page(request: Request) -> Response:
    return FileResponse(_DASHBOARD / "index.html")


@_own.api_route("/healthz", methods=["GET", "HEAD"])
async def _health() -> dict[str, str]:
    return {"status": "ok"}


@_own.api_route("/readyz", methods=["GET", "HEAD"])
async def _readiness(gateway: Here) -> dict[str, str]:
    try:
        async with asyncio.timeout(_PROBE_TIMEOUT):
            await gateway.runtime.store.processes()
    except (TimeoutError, BrokerUnavailable):
        raise Refusal(503, "unavailable", "Redis does not answer.") from None
    return {"status": "ok"}


async def _no_metrics() -> None:
    raise Refusal(404, "not_found", "Metrics need the `telemetry` extra: pip install 'retinue[telemetry]'.")


async def _nobody_listens(request: Request, error: Exception) -> Response:
    return Response(status_code=499)


def create_app(
    runtime: Runtime, *, token: str | None = None, span: Span = lambda name, headers: nullcontext()
) -> FastAPI:
    app = FastAPI(
        title="Retinue",
        version="1",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        dependencies=[Depends(check_query)],
        # Every poll of a dashboard would be a trace of its own.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.gateway = Gateway(runtime, Client(runtime), span)
    # A task is stored more than once in the write that accepts it.
    app.add_middleware(Access, token=token, body_limit=runtime.limits.message_size // 4)
    for kind in (RetinueError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, respond)
    app.add_exception_handler(ClientDisconnect, _nobody_listens)
    documented = Depends(HTTPBearer(auto_error=False, description="RETINUE_API_TOKEN, if it is set."))
    for router in (runs.router, chat.router):
        app.include_router(router, dependencies=[documented], responses={"default": {"model": ErrorBody}})
    for router in (fleet.router, inbox.router, run_page.router, _own):
        app.include_router(router)
    if find_spec("prometheus_client"):
        from .metrics import measure

        measure(app, runtime)
    else:
        app.add_api_route("/metrics", _no_metrics, include_in_schema=False)
    app.add_route("/", _page, include_in_schema=False)  # a file like the assets: links to it gain tracking queries
    app.mount("/assets", StaticFiles(directory=_DASHBOARD))
    return app
