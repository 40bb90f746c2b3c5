"""The options that a tool takes over from the tools that it is made from."""

import warnings
from collections.abc import Mapping
from typing import Any

from .._callables import call
from .base import Approval, BaseTool
from .references import tools_within
from .wrappers import fixed_arguments, layers

_DEFAULTS = {"requires_approval": False, "deadline": None, "timeout": None, "retries": 0, "repeatable": True}


def options_for(fn: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a tool for `fn`: those that its author gave, and for the rest those of the tools within it."""
    options: dict[str, Any] = dict(_DEFAULTS)
    within = tools_within(fn)
    chain = layers(fn)
    for depth, layer in enumerate(chain):
        if isinstance(layer, BaseTool):
            options = {option: getattr(layer, option) for option in _DEFAULTS}
            options["requires_approval"] = _approval_through(chain[:depth], layer)
            within = [each for each in within if each is not layer]
            break
    # What the others are called with is not known, so their conditions for approval cannot be applied.
    for other in within:
        if other.requires_approval:
            options.update(requires_approval=True, deadline=options["deadline"] or other.deadline)
        options["repeatable"] = options["repeatable"] and other.repeatable
    if not given.get("repeatable", options["repeatable"]):
        options["retries"] = 0
        if given.get("retries") and "repeatable" not in given:
            warnings.warn(
                f"{fn!r} calls a tool that is not repeatable, so it gets no retries: "
                "pass repeatable=True if a second call does no harm.",
                stacklevel=4,
            )
            given = {**given, "retries": 0}
    return {**options, **given}


def _approval_through(wrappers: list[Any], tool: BaseTool) -> Approval:
    """The tool's condition for approval, shown the arguments that its wrappers fix as well as the model's."""
    condition = tool.requires_approval
    if not callable(condition) or not wrappers:
        return condition
    fixed = {name: value for layer in reversed(wrappers) for name, value in fixed_arguments(layer).items()}

    async def asks(arguments: dict[str, Any]) -> bool:
        known = fixed | arguments
        if tool.spec.parameters["properties"].keys() - known.keys():  # a wrapper supplies it, and it may matter
            return True
        return bool(await call(condition, known))

    return asks
