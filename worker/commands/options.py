"""What all commands share: their flags, and how they run and fail."""

import os
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from ..exits import Exit, of_error

if TYPE_CHECKING:
    from orchestrations import Client

T = TypeVar("T")

AppPath = Annotated[str, typer.Argument(metavar="APP", help="app.py or package.module, optionally with :attribute.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
Redis = Annotated[str | None, typer.Option("--redis", metavar="URL", help="Default: RETINUE_REDIS_URL.")]
Namespace = Annotated[str | None, typer.Option("--namespace", metavar="NAME", help="Default: RETINUE_NAMESPACE.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def read_json(text: str, parameter: str, *, advice: str = "") -> Any:
    from pydantic_core import from_json

    try:
        return from_json(text.encode(errors="surrogateescape"), allow_inf_nan=False)
    except ValueError as error:
        raise typer.BadParameter(f"it is not JSON ({error}).{advice}", param_hint=parameter) from None


def run(work: Coroutine[Any, Any, T]) -> T:
    """Run a command's body. An error of Retinue's own becomes one line, and an exit code."""
    import uvloop

    from runtime_core import RetinueError

    from ..terminal import one_line

    try:
        result = uvloop.run(work)
        sys.stdout.flush()
        return result
    except RetinueError as error:
        typer.echo(f"Error: {one_line(str(error))}", err=True)
        raise typer.Exit(of_error(error)) from None
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would complain
        raise typer.Exit(Exit.BROKEN_PIPE) from None
    except KeyboardInterrupt:
        raise typer.Exit(Exit.INTERRUPTED) from None


def with_client(
    redis: str | None,
    namespace: str | None,
    body: Callable[["Client"], Awaitable[Exit | None]],
    *,
    app: str | None = None,
    span: str | None = None,
) -> None:
    """Run a command's body with a client, and exit with the code that it returns.

    Args:
        span: Names the root of the trace of the one run that the body starts.
    """
    from orchestrations import Client

    from ..settings import load_settings
    from ..telemetry import tracing

    async def main() -> Exit | None:
        runtime = load_settings(redis, namespace).runtime()
        with ExitStack() as traced:
            if span:
                traced.enter_context(traced.enter_context(tracing("cli", runtime))(span))
            async with runtime:
                return await body(Client(runtime, app))

    raise typer.Exit(run(main()) or Exit.OK)
