"""What a callable may call, as far as that can be seen without running anything."""

import dis
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType
from typing import Any

from .base import BaseTool


def tools_within(fn: Any) -> list[BaseTool]:
    """The tools that `fn` wraps, holds or names. The search stops at each tool, which answers for those within it."""
    found: list[BaseTool] = []
    seen: dict[object, object] = {}  # the values are kept so that their ids are not used again
    pending = [fn]
    while pending:
        each = pending.pop()
        key = (id(each.__func__), id(each.__self__)) if _is(each, MethodType) else id(each)
        if key in seen or not callable(each) or _is(each, type):
            continue
        seen[key] = each
        if isinstance(each, BaseTool):
            found.append(each)
        else:
            pending += [*held_by(each), *_named_by(each)]
    return found


def held_by(fn: Any) -> list[Any]:
    """The values that were put into a callable when it was made."""
    if isinstance(fn, partial):
        return [fn.func, *fn.args, *fn.keywords.values()]
    if isinstance(fn, MethodType):
        called = [fn.__self__] if getattr(fn, "__name__", None) == "__call__" else []
        return [fn.__func__, *called, *_used_attributes(fn.__self__, fn.__func__)]
    wrapped = [fn.__wrapped__] if hasattr(fn, "__wrapped__") else []
    if not inspect.isfunction(fn):
        return wrapped + _used_attributes(fn, type(fn).__call__)
    return [*wrapped, *_closure(fn).values(), *(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values()]


def _named_by(fn: Any) -> list[Any]:
    """What a function reaches by names such as `refund` or `billing.refund`."""
    if not inspect.isfunction(fn):
        return []
    named = _values(fn.__code__, fn.__globals__, _closure(fn))
    # Other modules' functions are not searched, as that would lead through every library.
    return [each for each in named if _is_near(each, fn)]


def _is_near(value: Any, fn: FunctionType) -> bool:
    if _is(value, BaseTool | partial):
        return True
    if not _is(value, FunctionType | MethodType):
        return False
    return value.__module__ == fn.__module__ or hasattr(value, "__wrapped__")


def _closure(fn: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            variables[name] = cell.cell_contents
    return variables


def _used_attributes(instance: object, method: Any) -> list[Any]:
    """What a method reaches by names such as `self.refund`."""
    code = getattr(inspect.unwrap(method), "__code__", None)
    if not isinstance(code, CodeType) or not code.co_argcount:
        return []
    return [each for each in _values(code, {}, {code.co_varnames[0]: instance}) if each is not instance]


def _values(code: CodeType, module: Mapping[str, Any], variables: Mapping[str, Any]) -> Iterator[Any]:
    """The value of each dotted name in the code, with its comprehensions and inner functions.

    What is only put in a list, as in `ChatAgent(tools=[refund])`, is left out, unless that may be a call's arguments.
    """
    instructions = list(dis.get_instructions(code))
    unpacks = any(instruction.opname == "CALL_FUNCTION_EX" for instruction in instructions)
    loaded: list[Any] = []  # by the latest instructions in a row; None if unknown
    for instruction in instructions:
        operation, name = instruction.opname, instruction.argval
        if operation in ("LOAD_ATTR", "LOAD_METHOD") and loaded:
            loaded[-1] = _attribute(loaded[-1], name)
        elif operation == "LOAD_GLOBAL":
            loaded.append(module.get(name))
        elif operation == "LOAD_DEREF" or "LOAD_FAST" in operation:
            loaded += map(variables.get, name if isinstance(name, tuple) else [name])  # Python 3.13 joins two loads
        elif operation == "LOAD_CONST":
            loaded.append(None)
        elif operation != "EXTENDED_ARG":
            if operation in ("BUILD_LIST", "BUILD_TUPLE") and name and not unpacks:
                del loaded[-name:]
            yield from (value for value in loaded if value is not None)
            loaded.clear()
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _values(constant, module, {name: variables.get(name) for name in constant.co_freevars})


def _attribute(owner: Any, name: str) -> Any:
    """Like `getattr`, but it runs no property and no `__getattr__`."""
    value: Any = None if owner is None else inspect.getattr_static(owner, name, None)
    if _is(value, staticmethod | classmethod):
        return value.__func__
    if value is not inspect.getattr_static(type(owner), name, None):
        return value
    if _is(value, MemberDescriptorType):  # a slot
        return getattr(owner, name, None)
    return MethodType(value, owner) if _is(value, FunctionType) else value


def _is(value: object, kind: Any) -> bool:
    """Not `isinstance`, which reads `__class__`, and so makes a lazy object load what it stands for."""
    return issubclass(type(value), kind)
