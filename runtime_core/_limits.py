"""The settable limits of a runtime."""

from dataclasses import dataclass, fields

from ._errors import ConfigurationError, LimitExceeded

MIB = 2**20


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Sizes are bytes and durations are seconds."""

    message_size: int = 16 * MIB  # also of a step's result, a log entry and a document
    state_size: int = 16 * MIB
    backlog: int = 1_000_000  # waiting actors of one type, and messages in one mailbox
    call_timeout: float = 300.0
    tries: int = 5  # of a one-way message whose handler raises
    retry_delay: float = 0.25  # doubles with every try
    crashes: int = 6  # of processes that were handling one message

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
