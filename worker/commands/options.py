"""What all commands share: their flags, and how they run and fail."""

from collections.abc import Coroutine
from typing import Annotated, Any, TypeVar

import typer

T = TypeVar("T")

AppPath = Annotated[str, typer.Argument(metavar="APP", help="app.py or package.module, optionally with :attribute.")]
Redis = Annotated[str | None, typer.Option("--redis", metavar="URL", help="Default: RETINUE_REDIS_URL.")]
Namespace = Annotated[str | None, typer.Option("--namespace", metavar="NAME", help="Default: RETINUE_NAMESPACE.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def run(work: Coroutine[Any, Any, T]) -> T:
    """Run a command's body. An error of Retinue's own becomes one line, and exit code 1."""
    import uvloop

    from runtime_core import RetinueError

    from ..terminal import printable

    try:
        return uvloop.run(work)
    except RetinueError as error:
        typer.echo(f"Error: {printable(' '.join(str(error).split()))}", err=True)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
