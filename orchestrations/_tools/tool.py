"""Functions as tools."""

import inspect
import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, overload

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, JsonValue, PydanticUserError, create_model
from pydantic_core import to_json

from runtime_core import ConfigurationError

from .._callables import call
from .._models.protocol import ToolSpec
from .._requests import Deadline

Approval: TypeAlias = bool | Callable[[dict[str, Any]], bool]


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolContext:
    """Given to a parameter of this type. `idempotency_key` is the same in every try of one call."""

    run_id: str
    agent: str
    idempotency_key: str
    metadata: Mapping[str, JsonValue]


class Tool:
    """A function with its schema. Calling it calls the function."""

    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        requires_approval: Approval = False,
        deadline: Deadline | None = None,
    ) -> None:
        self.name = name or str(getattr(fn, "__name__", ""))
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ConfigurationError(f"Models take no tool called {self.name!r}: pass name= with A-Z, 0-9, _ and -.")
        self.requires_approval = requires_approval
        self.deadline = deadline
        self._fn = fn
        docs = docstring_parser.parse(inspect.getdoc(fn) or "")
        notes = {param.arg_name: param.description for param in docs.params}
        hints = typing.get_type_hints(fn, include_extras=True)
        parameters = inspect.signature(fn).parameters
        self._context = [name for name in parameters if hints.get(name) is ToolContext]
        fields: dict[str, Any] = {
            name: (hints.get(name, Any), Field(... if p.default is p.empty else p.default, description=notes.get(name)))
            for name, p in parameters.items()
            if name not in self._context
        }
        try:
            self._arguments: type[BaseModel] = create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)
            schema = self._arguments.model_json_schema()
        except PydanticUserError as error:
            raise ConfigurationError(f"The parameters of the tool {self.name!r} have no JSON form.") from error
        self.spec = ToolSpec(
            name=self.name, description=description or (docs.description or "").strip(), parameters=schema
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._fn(*args, **kwargs)

    def _validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return dict(self._arguments.model_validate(arguments))

    async def _run(self, arguments: dict[str, Any], context: ToolContext) -> str:
        result = await call(self._fn, **arguments, **dict.fromkeys(self._context, context))
        return result if isinstance(result, str) else to_json(result, fallback=str).decode()


@overload
def tool(fn: Callable[..., Any], /, **options: Any) -> Tool: ...


@overload
def tool(**options: Any) -> Callable[[Callable[..., Any]], Tool]: ...


def tool(fn: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function a tool, with the options of `Tool`."""
    return Tool(fn, **options) if fn else lambda fn: Tool(fn, **options)
