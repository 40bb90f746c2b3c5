"""The `task` of a submitted run: text, messages, or a value of the orchestration's own type."""

from fastapi.exceptions import RequestValidationError
from pydantic import JsonValue, TypeAdapter, ValidationError

from orchestrations import ChatMessage, Client
from orchestrations.internal import check_task, registered
from runtime_core import ConfigurationError

from .bodies import MessageBody
from .errors import Refusal

_MESSAGES = TypeAdapter(list[MessageBody])


async def read_task(client: Client, orchestration: str, task: JsonValue) -> list[ChatMessage] | JsonValue:
    """An array is messages, except for a typed workflow, whose type may be a list."""
    if isinstance(task, str):
        return task
    team = await registered(client, orchestration)
    if isinstance(task, dict) or (team.kind == "Workflow" and team.input_schema):
        try:
            check_task(task, team)
        except ConfigurationError as error:
            raise Refusal(400, "invalid_request", str(error), param="task") from None
        return task
    try:
        return [each.message() for each in _MESSAGES.validate_python(task)]
    except ValidationError as error:
        raise RequestValidationError(
            [{**each, "loc": ("body", "task", *each["loc"])} for each in error.errors()]
        ) from None
