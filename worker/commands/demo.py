"""`demo` and `dev`: the whole system, with nothing to set up."""

import typer

commands = typer.Typer()
