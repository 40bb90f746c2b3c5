"""The options that every orchestration takes, and checks for those of one pattern."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict, TypeVar

from runtime_core import ConfigurationError

from .._agents.member import Member
from .._budget import Budget
from .._callables import call
from .._messages import ChatMessage
from .._requests import Deadline, Request

Choice = TypeVar("Choice", bound=str)


class Options(TypedDict, total=False):
    """What every orchestration takes. The functions run in the process that calls `invoke`."""

    name: str
    description: str
    review: Iterable[str | Member]
    """Members whose replies a person accepts, or has redone."""
    output_from: Iterable[str | Member]
    """Members whose replies, as a list, are the result instead of the pattern's own."""
    deltas: bool
    """Whether members' text is streamed as `delta` events. It is by default."""
    deadline: Deadline
    """For the team's own requests: input, review and plan."""
    budget: Budget
    """For runs that are submitted without one."""
    input_transform: Callable[[Any], Any]
    output_transform: Callable[[Any], Any]
    agent_response_callback: Callable[[ChatMessage], Any]
    streaming_agent_response_callback: Callable[[ChatMessage, bool], Any]
    human_response_function: Callable[[Request], Any] | Callable[[], Any]


def check_options(options: Mapping[str, Any]) -> None:
    for option, value in options.items():
        if option.endswith(("_transform", "_callback", "_function")):
            check_function(option, value)
        elif (kind := {"deadline": Deadline, "budget": Budget}.get(option)) and not isinstance(value, kind | None):
            raise ConfigurationError(f"{option} is a {kind.__name__}(...), not {value!r}.")


def check_function(option: str, value: object) -> None:
    if value is not None and not callable(value):
        raise ConfigurationError(f"{option} is a function, not {value!r}.")


def taking_request(person: Callable[..., Any]) -> Callable[[Request], Any]:
    """Semantic Kernel's function takes no argument. It cannot see a request, so it answers only those for input."""
    if inspect.signature(person).parameters:
        return person

    async def answer(request: Request) -> Any:
        return await call(person) if request.kind == "input" else None

    return answer


def check_limit(option: str, value: int) -> int:
    if not isinstance(value, int) or value < 1:
        raise ConfigurationError(f"{option} is a whole number of 1 or more, not {value!r}.")
    return value


def check_choice(option: str, value: Choice, *choices: str) -> Choice:
    if value not in choices:
        raise ConfigurationError(f"{option} is one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value
