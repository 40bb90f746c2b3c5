"""Actors that route each message to a method by its type."""

import inspect
import logging
import types
import typing
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias, TypeVar, overload

from ._agent import BaseAgent
from ._codec import is_message_type
from ._context import MessageContext
from ._envelope import Outcome
from ._errors import CantHandleException, ConfigurationError

logger = logging.getLogger("retinue.runtime")

_CONCRETE: dict[Any, type] = {Sequence: list, Mapping: dict}  # what they are when they arrive

H = TypeVar("H", bound=Callable[..., Coroutine[Any, Any, Any]])
Match: TypeAlias = Callable[[Any, MessageContext], bool]


@dataclass(frozen=True, slots=True)
class _Options:
    direct: bool | None  # None takes both sent and published messages
    strict: bool
    match: Match | None


@dataclass(frozen=True, slots=True)
class _Route:
    method: Callable[..., Coroutine[Any, Any, Any]]
    options: _Options
    takes: tuple[type, ...]
    returns: tuple[type, ...]


class _Decorator:
    """Marks a handler. `match` narrows its messages; `strict` checks what it returns."""

    def __init__(self, direct: bool | None) -> None:
        self._direct = direct

    @overload
    def __call__(self, func: H, /) -> H: ...

    @overload
    def __call__(self, /, *, strict: bool = True, match: Match | None = None) -> Callable[[H], H]: ...

    def __call__(self, func: H | None = None, /, *, strict: bool = True, match: Match | None = None) -> Any:
        def mark(method: H) -> H:
            if not inspect.iscoroutinefunction(method) or len(inspect.signature(method).parameters) != 3:
                raise ConfigurationError(f"Write {method.__qualname__} as `async def name(self, message, ctx)`.")
            method.__dict__["_handler_options"] = _Options(self._direct, strict, match)
            return method

        return mark(func) if func else mark


message_handler = _Decorator(None)
"""Handles sent and published messages."""
event = _Decorator(False)
"""Handles published messages, and returns None."""
rpc = _Decorator(True)
"""Handles messages sent to this actor."""


def _classes(hint: Any) -> tuple[type, ...]:
    if named := getattr(hint, "__value__", None) or getattr(hint, "__supertype__", None):  # an alias or a NewType
        return _classes(named)
    if typing.is_typeddict(hint):
        return (dict,)
    origin = typing.get_origin(hint)
    if origin is typing.Annotated:
        return _classes(typing.get_args(hint)[0])
    if origin is typing.Literal:
        return tuple({type(value): None for value in typing.get_args(hint)})
    if origin in (typing.Union, types.UnionType):
        return tuple(cls for part in typing.get_args(hint) for cls in _classes(part))
    cls = type(None) if hint is None else _CONCRETE.get(origin or hint, origin or hint)
    return (cls if isinstance(cls, type) and cls is not Any else object,)


def _route(method: Any) -> _Route:
    try:
        hints = typing.get_type_hints(method)
    except NameError as error:
        raise ConfigurationError(f"The type hints of {method.__qualname__} cannot be resolved: {error}.") from error
    parameter = list(inspect.signature(method).parameters)[1]
    if parameter not in hints:
        raise ConfigurationError(f"{method.__qualname__} needs a type hint on {parameter!r} to be routed by.")
    options: _Options = method._handler_options
    returns = (type(None),) if options.direct is False else _classes(hints.get("return", Any))
    return _Route(method, options, _classes(hints[parameter]), returns)


class RoutedAgent(BaseAgent):
    """Tries the handlers of the message's class, then those of its parents, each in order of name."""

    _routes: ClassVar[dict[type, list[_Route]]]

    @classmethod
    def _table(cls) -> dict[type, list[_Route]]:
        if "_routes" not in cls.__dict__:
            table: dict[type, list[_Route]] = {}
            for _, method in inspect.getmembers(cls, lambda member: hasattr(member, "_handler_options")):
                route = _route(method)
                for taken in route.takes:
                    table.setdefault(taken, []).append(route)
            cls._routes = table
        return cls._routes

    @classmethod
    def _message_types(cls) -> Sequence[type]:
        named = (each for routes in cls._table().values() for route in routes for each in route.takes + route.returns)
        return [each for each in named if each is not Outcome and is_message_type(each)]

    async def on_message_impl(self, message: Any, ctx: MessageContext) -> Any:
        table = self._table()
        for cls in type(message).__mro__:
            for route in table.get(cls, ()):
                options = route.options
                if options.direct in (None, ctx.is_rpc) and (not options.match or options.match(message, ctx)):
                    return _checked(route, await route.method(self, message, ctx))
        return await self.on_unhandled_message(message, ctx)

    async def on_unhandled_message(self, message: Any, ctx: MessageContext) -> Any:
        """Refuses a message that was sent to this actor, and ignores a published one."""
        if ctx.is_rpc:
            raise CantHandleException(f"{self.id} has no handler for this {type(message).__name__}.")
        return None


def _checked(route: _Route, result: Any) -> Any:
    if not isinstance(result, route.returns) and not (float in route.returns and isinstance(result, int)):
        expected = " | ".join(cls.__name__ for cls in route.returns)
        problem = f"{route.method.__qualname__} returned {type(result).__name__}, not {expected}."
        if route.options.strict:
            raise TypeError(problem)
        logger.warning(problem)
    return result
