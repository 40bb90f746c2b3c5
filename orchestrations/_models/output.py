"""Reading structured output from a model's text."""

import json
from typing import TypeVar

from pydantic import BaseModel, ValidationError

M = TypeVar("M", bound=BaseModel)


def problems(error: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, each['loc'])) or 'value'}: {each['msg']}" for each in error.errors()[:10])


def parse_output(text: str, output_type: type[M]) -> M:
    """The last JSON object in `text` that fits, whatever surrounds it. Raises `ValueError`, worded for the model."""
    decoder, objects, start = json.JSONDecoder(strict=False), [], text.find("{")
    while start >= 0:
        try:
            value, end = decoder.raw_decode(text, start)
            objects.append(value)
        except (ValueError, RecursionError):
            end = start + 1
        start = text.find("{", end)
    problem = "it holds no complete JSON object"
    for value in reversed(objects):
        try:
            return output_type.model_validate_json(json.dumps(value))
        except ValidationError as error:
            problem = problems(error)
    raise ValueError(problem)
