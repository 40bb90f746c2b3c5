"""The settable limits of a runtime."""

from dataclasses import dataclass, fields
from typing import Any

from ._errors import ConfigurationError, LimitExceeded

MIB = 2**20

_NO_CONTAINER = bytes([*range(0x80), *range(0xA0, 0xDC), *range(0xE0, 0x100)])  # start no msgpack array or map
_CONTAINERS = (dict, list, tuple, set, frozenset)


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Sizes are bytes and durations are seconds."""

    message_size: int = 16 * MIB  # also of a step's result, a log entry and a document
    state_size: int = 16 * MIB
    nesting: int = 200  # levels of lists, dicts and models in a message
    backlog: int = 1_000_000  # waiting actors of one type, and messages in one mailbox
    call_timeout: float = 300.0
    tries: int = 5  # of a one-way message whose handler raises
    retry_delay: float = 0.25  # doubles with every try
    crashes: int = 6  # of processes that were handling one message, before it can be found guilty
    stall: float = 60.0  # for which a process whose event loop is blocked keeps its turns
    stuck: float = 30.0  # in one tool, function or handler, after which the process reports the turn as stuck

    def __post_init__(self) -> None:
        for limit in fields(self):
            if not getattr(self, limit.name) > 0:
                raise ConfigurationError(f"Limits.{limit.name} must be above 0, not {getattr(self, limit.name)}.")

    def _fit(self, data: bytes, what: str, limit: str = "message_size") -> bytes:
        allowed = getattr(self, limit)
        if len(data) > allowed:
            raise LimitExceeded(
                f"{what} takes {len(data):,} bytes, and the limit is {allowed:,}: "
                f"store it elsewhere and pass a reference, or raise Limits.{limit}."
            )
        return data

    def _check_nesting(self, payload: Any, data: bytes) -> None:
        # Every level takes a container's byte in `data`, so few messages need the walk.
        if len(data) <= self.nesting or len(data.translate(None, _NO_CONTAINER)) <= self.nesting:
            return
        level = [payload] if isinstance(payload, _CONTAINERS) else []
        for _ in range(self.nesting):
            inside = (each.values() if isinstance(each, dict) else each for each in level)
            level = [item for items in inside for item in items if isinstance(item, _CONTAINERS)]
            if not level:
                return
        raise LimitExceeded(
            f"The message is nested more than {self.nesting} levels deep: flatten it, or raise Limits.nesting."
        )
