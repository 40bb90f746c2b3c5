"""JSON for what plain actors store, which may hold bytes and numbers that JSON lacks."""

from pydantic_core import to_jsonable_python

from ..console import screen


def print_json(value: object) -> None:
    screen.print_json(to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=str))
