"""`serve`: the HTTP gateway and the dashboard."""

import typer

commands = typer.Typer()
