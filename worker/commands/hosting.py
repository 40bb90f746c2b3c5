"""`worker` and `coordinator`."""

from typing import Annotated

import typer

from .options import AppPath, Namespace, Redis, run

commands = typer.Typer()

Concurrency = Annotated[int, typer.Option(min=1, help="The turns that one process takes at once.")]
Lease = Annotated[float, typer.Option(metavar="SECONDS", help="How long a frozen process keeps its turns.")]
Drain = Annotated[float, typer.Option(metavar="SECONDS", min=0, help="How long turns may go on after SIGTERM.")]


@commands.command()
def worker(
    app: AppPath,
    agents: Annotated[str | None, typer.Option(metavar="A,B", help="Host only these.")] = None,
    concurrency: Concurrency = 100,
    lease: Lease = 10.0,
    drain: Drain = 300.0,
    redis: Redis = None,
    namespace: Namespace = None,
) -> None:
    """Host an app's agents and plain actors."""
    from ..hosting import host
    from ..loading import load_app
    from ..logs import configure_logs
    from ..settings import load_settings

    async def main() -> None:
        settings = load_settings(redis, namespace)
        configure_logs(settings)
        loaded, only = load_app(app), [name.strip() for name in agents.split(",")] if agents else None
        runtime = settings.runtime(concurrency=concurrency, lease=lease)
        await host("worker", runtime, lambda runtime: loaded.host_agents(runtime, only), drain)

    run(main())


@commands.command()
def coordinator(
    app: AppPath,
    concurrency: Concurrency = 500,
    lease: Lease = 10.0,
    drain: Drain = 300.0,
    redis: Redis = None,
    namespace: Namespace = None,
) -> None:
    """Host the managers of an app's orchestrations."""
    from ..hosting import host
    from ..loading import load_app
    from ..logs import configure_logs
    from ..settings import load_settings

    async def main() -> None:
        settings = load_settings(redis, namespace)
        configure_logs(settings)
        loaded = load_app(app)
        await host("coordinator", settings.runtime(concurrency=concurrency, lease=lease), loaded.host_managers, drain)

    run(main())
