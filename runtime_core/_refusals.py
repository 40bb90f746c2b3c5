"""The reasons for which both brokers refuse new mail."""

from ._errors import CantHandleException, LimitExceeded


def backlog_full(actor: str, limit: int) -> LimitExceeded:
    return LimitExceeded(
        f"The backlog of {actor} has reached {limit:,}: add workers, try again later, or raise Limits.backlog."
    )


def scope_deleted(actor: str) -> CantHandleException:
    return CantHandleException(f"The scope of {actor} was deleted: use another key, or open the scope again.")
