"""The exit codes, which scripts rely on."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    ERROR = 1
    USAGE = 2
    RUN_FAILED = 3
    RUN_CANCELLED = 4
    RUN_GOES_ON = 5
    NOT_FOUND = 6
    CONFLICT = 7
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def of_state(state: str) -> Exit:
    ends = {"completed": Exit.OK, "failed": Exit.RUN_FAILED, "cancelled": Exit.RUN_CANCELLED}
    return ends.get(state, Exit.RUN_GOES_ON)


def of_error(error: Exception) -> Exit:
    from orchestrations import NotFound, RequestClosed, RunConflict

    if isinstance(error, NotFound):
        return Exit.NOT_FOUND
    return Exit.CONFLICT if isinstance(error, RequestClosed | RunConflict) else Exit.ERROR
