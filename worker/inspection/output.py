"""Tables and JSON on standard output."""

from collections.abc import Iterable, Sequence

from pydantic_core import to_jsonable_python
from rich.table import Column, Table
from rich.text import Text

from ..console import screen
from ..terminal import one_line

_PIPE_WIDTH = 10_000  # a row stays one line for grep


def print_json(value: object) -> None:
    screen.print_json(to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=str))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column is never folded, so that an id can be copied."""
    first, *others = headings
    columns = [Column(first, no_wrap=True), *(Column(heading, overflow="fold") for heading in others)]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(one_line(str(cell))) for cell in row))
    console = screen.Screen()
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    console.print(table)
