"""Seeing through partials, decorators and bound methods to the function that a tool's author wrote."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import Parameter
from types import FunctionType, MethodType
from typing import Any

from .base import BaseTool
from .references import held_by

_MOST_LAYERS = 50
_VARIADIC = [Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD]


def layers(fn: Any) -> list[Any]:
    """`fn`, the callable that it wraps, the one that this wraps, and so on."""
    found = [fn]
    while len(found) < _MOST_LAYERS and (inner := _wrapped(found[-1])) is not None:
        found.append(inner)
    return found


def _wrapped(fn: Any) -> Any:
    if isinstance(fn, partial):
        return fn.func
    if isinstance(fn, MethodType):
        return fn.__self__ if getattr(fn, "__name__", None) == "__call__" else fn.__func__
    if hasattr(fn, "__wrapped__"):
        return fn.__wrapped__
    # A decorator without functools.wraps: it says nothing of itself, and has one function to pass its arguments to.
    if not inspect.isclass(fn) and _own_kinds(fn) == _VARIADIC and not (inspect.isfunction(fn) and fn.__doc__):
        held = [each for each in held_by(fn) if isinstance(each, BaseTool | partial | FunctionType | MethodType)]
        if len(held) == 1 and held[0] is not fn:
            return held[0]
    return None


def _own_kinds(fn: Any) -> list[Any]:
    """The kinds of the parameters that `fn` itself declares, whatever it wraps. A method's `self` is left out."""
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(fn, follow_wrapped=False).parameters
        return [each.kind for name, each in parameters.items() if name != "self"]
    return _VARIADIC


def stand_in(fn: Any) -> Any:
    """`fn` without the layers that only pass their arguments on. It is for reading parameters from, not for calling."""
    *outer, result = layers(fn)
    for layer in reversed(outer):
        if isinstance(layer, partial):
            result = partial(result, *layer.args, **layer.keywords)
        elif isinstance(layer, MethodType):
            result = result if getattr(layer, "__name__", None) == "__call__" else partial(result, layer.__self__)
        elif getattr(layer, "__signature__", None):
            result = layer
        elif inspect.isfunction(layer) and not set(_own_kinds(layer)) & set(_VARIADIC):
            result = _with_own_signature(layer)
    return result


def _with_own_signature(wrapper: Any) -> Any:
    """A wrapper that lists its parameters takes only those, although `functools.wraps` says otherwise."""

    def described() -> None: ...

    vars(described).update(__wrapped__=wrapper, __signature__=inspect.signature(wrapper, follow_wrapped=False))
    return described


def underlying(fn: Callable[..., Any]) -> tuple[Any, set[str]]:
    """What a partial calls in the end, and the keywords that it has fixed."""
    fixed: set[str] = set()
    while isinstance(fn, partial):
        fixed |= fn.keywords.keys()
        fn = fn.func
    return fn, fixed


def fixed_arguments(layer: Any) -> dict[str, Any]:
    """By name, the arguments that this one layer gives to the next."""
    if not isinstance(layer, partial):
        return {}
    parameters = inspect.signature(stand_in(layer.func)).parameters.values()
    positional = [each.name for each in parameters if each.kind < Parameter.VAR_POSITIONAL]
    return dict(zip(positional, layer.args, strict=False)) | layer.keywords


def own_name(layer: Any, inner: Any) -> str | None:
    """The name that an author gave this layer, unless it is a copy or the name of a decorator's inner function."""
    name = getattr(layer, "__name__", None)
    if inner is None:
        return str(name or type(layer).__name__)
    was_named = isinstance(layer, partial) or (hasattr(layer, "__wrapped__") and hasattr(inner, "__name__"))
    if not was_named and (not inspect.isfunction(layer) or name == layer.__code__.co_name):
        return None
    return name if name != getattr(inner, "__name__", None) else None


def own_docstring(layer: Any, inner: Any) -> str | None:
    """The docstring that an author gave this layer, unless it is a copy or describes the kind of wrapper."""
    if inner is not None:
        if isinstance(layer, MethodType) or layer.__doc__ in (None, inner.__doc__, type(layer).__doc__):
            return None
        return inspect.cleandoc(layer.__doc__)
    if inspect.isclass(layer):  # not getdoc, which would give the docstring of a base such as BaseModel
        parts = [layer, *filter(inspect.isfunction, [vars(layer).get("__init__")])]
        return "\n\n".join(inspect.cleandoc(part.__doc__) for part in parts if part.__doc__)
    by_call = not hasattr(layer, "__name__") and type(layer).__call__.__doc__
    return inspect.getdoc(layer.__call__ if by_call else layer)
