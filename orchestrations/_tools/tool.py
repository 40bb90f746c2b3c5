"""Functions as tools."""

import copy
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

import docstring_parser
from pydantic_core import to_json

from runtime_core import ConfigurationError

from .._callables import call
from .._models.protocol import ToolSpec
from .._requests import Deadline
from .base import Approval, BaseTool
from .context import ToolContext as ToolContext
from .parameters import Parameters, underlying

P = ParamSpec("P")
R = TypeVar("R")


class ToolOptions(TypedDict, total=False):
    name: str | None
    description: str | None
    requires_approval: Approval
    deadline: Deadline | None
    timeout: float | None
    retries: int
    repeatable: bool


class Tool(BaseTool, Generic[P, R]):
    """A function with its schema, as `tool` makes it. Calling it calls the function."""

    def __init__(
        self,
        fn: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        requires_approval: Approval = False,
        deadline: Deadline | None = None,
        timeout: float | None = None,
        retries: int = 0,
        repeatable: bool = True,
    ) -> None:
        if not callable(fn):
            raise ConfigurationError(f"A tool is a function, an MCPServer or member.as_tool(), not {fn!r}.")
        self._fn: Callable[..., Any] = fn._fn if isinstance(fn, Tool) else fn
        target, _ = underlying(self._fn)
        name = name or str(getattr(target, "__name__", type(target).__name__))
        if inspect.isgeneratorfunction(target) or inspect.isasyncgenfunction(target):
            raise ConfigurationError(f"The tool {name!r} is a generator: return its whole result.")
        documented = target if hasattr(target, "__name__") or not type(target).__call__.__doc__ else target.__call__
        docs = docstring_parser.parse(inspect.getdoc(documented) or "")
        self._unbound = _awaits_instance(self._fn)
        notes = {param.arg_name: param.description for param in docs.params}
        self._parameters = Parameters(name, self._fn, notes, method=self._unbound)
        description = (docs.description or "").strip() if description is None else description
        super().__init__(
            ToolSpec(name=name, description=description, parameters=self._parameters.schema),
            requires_approval=requires_approval,
            deadline=deadline,
            timeout=timeout,
            retries=retries,
            repeatable=repeatable,
        )

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._fn(*args, **kwargs)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """A decorated method is bound like any other."""
        if instance is None or not self._unbound:
            return self
        bound = copy.copy(self)
        bound._fn, bound._unbound = MethodType(self._fn, instance), False
        return bound

    def _validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._parameters.validate(arguments)

    async def _run(self, arguments: dict[str, Any], context: ToolContext) -> str:
        args, kwargs = self._parameters.bind(arguments, context)
        result = await call(self._fn, *args, **kwargs)
        if isinstance(result, str):
            return str.__str__(result)
        try:
            return to_json(result, fallback=str).decode()
        except ValueError:  # the work is done, so the model must not hear that it failed
            return repr(result)


def _awaits_instance(fn: Callable[..., Any]) -> bool:
    return inspect.isfunction(fn) and next(iter(inspect.signature(fn).parameters), None) == "self"


@overload
def tool(fn: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...


@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...


def tool(fn: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a function a tool. Its schema comes from its type hints and its docstring.

    Args:
        name: Defaults to the function's.
        description: Defaults to the docstring.
        requires_approval: Whether a person must agree first, or a function from the arguments to that.
        deadline: For how long the tool's requests wait for a person.
        timeout: Seconds for one try.
        retries: How often it is tried again after an exception or a timeout, before the model is told.
        repeatable: If false, a call that a crash left unfinished runs again only when a person says so.
    """
    return Tool(fn, **options) if fn is not None else lambda fn: Tool(fn, **options)
