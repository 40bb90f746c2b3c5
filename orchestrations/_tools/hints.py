"""A parameter's annotation as a type that pydantic takes, and the cure for one that it does not."""

import collections.abc
import inspect
import sys
import typing
from inspect import Parameter
from types import FrameType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, LiteralString, Union, get_args, get_origin

import typing_extensions
from pydantic import Field, PydanticUndefinedAnnotation
from pydantic.fields import FieldInfo

from runtime_core import ConfigurationError

from .context import ToolContext


def hint_of(tool: str, target: Any, parameter: Parameter) -> Any:
    """One at a time: a return type that is imported only for type checkers must not matter."""
    if parameter.annotation is parameter.empty:
        return Any
    source = inspect.unwrap(target if inspect.isroutine(target) or inspect.isclass(target) else target.__call__)
    module = getattr(source, "__globals__", None) or getattr(inspect.getmodule(source), "__dict__", {})
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    local = _enclosing_names(source)
    subject = f"The type of {parameter.name!r} in the tool {tool!r}"
    try:
        return _adapted(typing.get_type_hints(holder, module, local, include_extras=True)["hint"], local)
    except NameError as error:
        if error.name == ToolContext.__name__:
            return ToolContext
        raise ConfigurationError(f"{subject} is unknown ({error}): import it at run time.") from None
    except SyntaxError:
        raise ConfigurationError(f'{subject} is text, not a type: write Annotated[str, "the text"].') from None
    except Exception as error:
        raise ConfigurationError(f"{subject} cannot be evaluated ({error}): correct the annotation.") from None


def _enclosing_names(function: Any) -> dict[str, Any]:
    """The locals of the function or class that is defining this one, which a postponed annotation may name."""
    code = getattr(function, "__code__", None)
    frame: FrameType | None = sys._getframe()
    while frame and code:
        if any(constant is code for constant in frame.f_code.co_consts):
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}


def _adapted(hint: Any, local: dict[str, Any], within: tuple[Any, ...] = ()) -> Any:
    """The same type, with what pydantic would refuse or ignore put in its terms, at any depth."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is any or hint is LiteralString:
        return Any if hint is any else str
    if typing_extensions.is_typeddict(hint) and hint not in within:
        return _typed_dict(hint, local, (*within, hint))
    if origin is Annotated:
        return Annotated[_adapted(arguments[0], local, within), *_with_description(arguments[1:])]
    if origin is None or origin is Literal:
        return hint
    adapted = tuple(_adapted(each, local, within) for each in arguments)
    if origin is collections.abc.Iterable:  # pydantic would check the items only once the tool is running
        origin = list
    elif all(new is old for new, old in zip(adapted, arguments, strict=True)):
        return hint
    generic: Any = Union if origin is UnionType else origin
    if not adapted:  # a bare Iterable
        return generic
    return generic[adapted if len(adapted) > 1 else adapted[0]]


def _with_description(metadata: tuple[Any, ...]) -> tuple[Any, ...]:
    """Makes a description of the text in `Annotated[int, "text"]` or `Annotated[int, Doc("text")]`."""
    texts = [getattr(each, "documentation", each) for each in metadata]
    texts = [text for text in texts if isinstance(text, str)]
    described = [each.description for each in metadata if isinstance(each, FieldInfo) and each.description]
    return (*metadata, Field(description="\n".join([*described[-1:], *texts]))) if texts else metadata


def _typed_dict(original: Any, local: dict[str, Any], within: tuple[Any, ...]) -> Any:
    """Before Python 3.12, pydantic takes only the `TypedDict` of typing_extensions."""
    if type(original).__module__ != "typing" or sys.version_info >= (3, 12):
        return original
    fields = {}
    for name, (hint, required) in keys_of(original, local).items():
        marker: Any = typing.Required if required else typing.NotRequired
        fields[name] = marker[_adapted(hint, local, within)]
    make: Any = typing_extensions.TypedDict
    remade = make(original.__name__, fields)
    remade.__doc__ = original.__doc__
    return remade


def keys_of(typed_dict: Any, local: dict[str, Any] | None = None) -> dict[str, tuple[Any, bool]]:
    """The type of each key, and whether it is required."""
    keys = {}
    for name, hint in typing.get_type_hints(typed_dict, localns=local, include_extras=True).items():
        if (origin := get_origin(hint)) in (typing.Required, typing.NotRequired):
            keys[name] = get_args(hint)[0], origin is typing.Required
        else:
            keys[name] = hint, name in typed_dict.__required_keys__
    return keys


def is_context(hint: Any) -> bool:
    if get_origin(hint) in (Annotated, Union, UnionType):
        return any(map(is_context, get_args(hint)))
    return inspect.isclass(hint) and issubclass(hint, ToolContext)


def refusal(tool: str, name: str, hint: Any, error: Exception) -> ConfigurationError:
    """Says what pydantic's error means for this parameter. Its own advice is for the author of a model class."""
    code = getattr(error, "code", None)
    words = " ".join(str(getattr(error, "message", error)).split())
    subject = f"The type of {name!r} in the tool {tool!r}"
    if code == "typed-dict-version":
        return ConfigurationError(f"{subject} has a TypedDict in it: import TypedDict from typing_extensions.")
    if code == "class-not-fully-defined" or isinstance(error, PydanticUndefinedAnnotation):
        missing = words.partition("you should define ")[2].partition(",")[0] or words
        return ConfigurationError(f"{subject} refers to an unknown type ({missing}): define or import it at run time.")
    if isinstance(hint, list | tuple | dict | set) or inspect.ismodule(hint) or inspect.isroutine(hint):
        shown = getattr(hint, "__name__", hint)
        return ConfigurationError(f"{subject} is {shown}, which is not a type: write one such as list[str] or date.")
    if code in ("schema-for-unknown-type", "invalid-for-json-schema"):
        return ConfigurationError(
            f"The tool {tool!r} has a parameter with no JSON form ({name}). {words.partition('. Set ')[0]}. "
            "If the model is to give it, use plain types, dataclasses or pydantic models. "
            "If your code is to give it, fix it with functools.partial."
        )
    cause = words.rpartition(" validator: ")[2]  # after the path to it, which names our own fields
    return ConfigurationError(f"{subject} cannot be used, so correct its annotation or its Field: {cause}")
