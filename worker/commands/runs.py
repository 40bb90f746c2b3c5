"""Commands that start, inspect and steer runs."""

import typer

commands = typer.Typer()
