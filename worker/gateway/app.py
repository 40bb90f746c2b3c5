"""The gateway as an ASGI app."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect

from orchestrations import Client
from runtime_core import BrokerUnavailable, ConfigurationError, RetinueError, Runtime

from . import chat, fleet, inbox, listings, protocols, run_page, runs, tokens
from .access import Access
from .context import Gateway, Here, Span
from .errors import ErrorBody, Refusal, respond
from .grants import Signer
from .permissions import OpenRoutes, check_permission
from .queries import check_query

_DASHBOARD = Path(__file__).parent.parent / "dashboard"
_PROBE_TIMEOUT = 2.0
_PROBE_SLICES = 20
_API = (runs.router, listings.router, chat.router, tokens.router)

_own = APIRouter(include_in_schema=False)


async def _page(request: Request) -> Response:
    return FileResponse(_DASHBOARD / "index.html")


@_own.api_route("/healthz", methods=["GET", "HEAD"])
async def _health() -> dict[str, str]:
    return {"status": "ok"}


@_own.api_route("/readyz", methods=["GET", "HEAD"])
async def _readiness(gateway: Here) -> dict[str, str]:
    asking = asyncio.create_task(gateway.runtime.store.processes())
    try:
        # In slices, which a busy event loop stretches: the time that this process takes must not count against Redis.
        for _ in range(_PROBE_SLICES):
            await asyncio.wait([asking], timeout=_PROBE_TIMEOUT / _PROBE_SLICES)
            if asking.done():
                with suppress(BrokerUnavailable):
                    asking.result()
                    return {"status": "ok"}
                break
    finally:
        asking.cancel()
    raise Refusal(503, "unavailable", "Redis does not answer.")


async def _no_metrics() -> None:
    raise Refusal(404, "not_found", "Metrics need the `telemetry` extra: pip install 'retinue[telemetry]'.")


async def _nobody_listens(request: Request, error: Exception) -> Response:
    return Response(status_code=499)


def create_app(
    runtime: Runtime,
    *,
    token: str | None = None,
    namespace: str = "",
    origins: Sequence[str] = (),
    span: Span = lambda name, headers: nullcontext(),
) -> FastAPI:
    """Limited tokens are valid on every gateway with the same `token` and `namespace`."""
    if origins and token is None:
        raise ConfigurationError("RETINUE_ALLOWED_ORIGINS would let those sites do everything: set RETINUE_API_TOKEN.")
    app = FastAPI(
        title="Retinue",
        version="1",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        dependencies=[Depends(check_permission), Depends(check_query)],
        # Every poll of a dashboard would be a trace of its own.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.gateway = Gateway(runtime, Client(runtime), span)
    signer = app.state.signer = None if token is None else Signer(token, namespace)
    body_limit = runtime.limits.message_size // 4  # a task is stored more than once in the write that accepts it
    open_routes = OpenRoutes([*_API, protocols.router, inbox.router, run_page.router])
    app.add_middleware(Access, token=token, signer=signer, open_routes=open_routes, body_limit=body_limit)
    if origins:  # around Access, since a preflight has no token and a page must be able to read a refusal
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Location", "Mcp-Session-Id", "Retry-After", "X-Run-Id", "X-Should-Retry"],
        )
    for kind in (RetinueError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, respond)
    app.add_exception_handler(ClientDisconnect, _nobody_listens)
    documented = Depends(
        HTTPBearer(auto_error=False, description="RETINUE_API_TOKEN if it is set, or a limited token.")
    )
    for router in _API:
        app.include_router(router, dependencies=[documented], responses={"default": {"model": ErrorBody}})
    for router in (protocols.router, fleet.router, inbox.router, run_page.router, _own):
        app.include_router(router)
    if find_spec("prometheus_client"):
        from .metrics import measure

        measure(app, runtime)
    else:
        app.add_api_route("/metrics", _no_metrics, include_in_schema=False)
    app.add_route("/", _page, include_in_schema=False)  # a file like the assets: links to it gain tracking queries
    app.mount("/assets", StaticFiles(directory=_DASHBOARD))
    return app
