"""Tables and JSON on standard output."""

import json
from collections.abc import Iterable, Sequence

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..terminal import printable

_PIPE_WIDTH = 10_000  # a row stays one line for grep


def print_json(value: object) -> None:
    print(json.dumps(to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=str), indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column is never folded, so that an id can be copied."""
    first, *others = headings
    columns = [Column(first, no_wrap=True), *(Column(heading, overflow="fold") for heading in others)]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    console.print(table)
