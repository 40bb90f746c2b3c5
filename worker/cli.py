"""The command line."""

import typer

from .commands import demo, fleet, hosting, runs, serve

cli = typer.Typer(
    name="retinue",
    help="Run teams of LLM agents as durable actors on Redis.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for group in (demo, hosting, runs, fleet, serve):
    cli.add_typer(group.commands)


def main() -> None:
    cli(prog_name="retinue")
