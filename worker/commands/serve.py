"""`serve`: the HTTP gateway and the dashboard."""

from importlib.util import find_spec
from typing import Annotated

import typer

from .options import Namespace, Redis, run

commands = typer.Typer()

_OUTAGE_TIMEOUT = 10.0


@commands.command()
def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs RETINUE_API_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    redis: Redis = None,
    namespace: Namespace = None,
) -> None:
    """Serve the HTTP API and the dashboard."""
    from runtime_core import ConfigurationError

    from ..hosting import raise_open_files_limit
    from ..logs import configure_logs
    from ..settings import load_settings
    from ..telemetry import tracing

    async def main() -> None:
        if not all(map(find_spec, ("fastapi", "jwt", "uvicorn"))):
            raise ConfigurationError("The gateway needs the `serve` extra: pip install 'retinue[serve]'.")
        from ..gateway.app import create_app
        from ..gateway.server import Server, listen

        settings = load_settings(redis, namespace)
        configure_logs(settings)
        raise_open_files_limit()
        token = settings.api_token.get_secret_value() if settings.api_token else None
        with listen(host, port, token) as listener:
            async with settings.runtime(outage_timeout=_OUTAGE_TIMEOUT) as runtime:
                await runtime.store.processes()  # refused while an older release runs the namespace
                with tracing("gateway", runtime) as span:
                    app = create_app(
                        runtime, token=token, namespace=settings.namespace, origins=settings.allowed_origins, span=span
                    )
                    await Server(app, listener).until_signal()

    run(main())
