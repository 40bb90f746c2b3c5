"""Commands that inspect the fleet."""

import typer

commands = typer.Typer()
