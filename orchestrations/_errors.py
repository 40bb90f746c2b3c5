"""Errors of runs and models."""

from runtime_core import RetinueError

from ._secrets import masked


class RunFailed(RetinueError):
    """The run ended as `failed`. `retry()` continues it."""

    def __init__(self, message: str, stop_reason: str = "error") -> None:
        super().__init__(message)
        self.stop_reason = stop_reason


class RunCancelled(RetinueError):
    """The run was cancelled, or reached its deadline."""

    def __init__(self, message: str, stop_reason: str = "cancelled") -> None:
        super().__init__(message)
        self.stop_reason = stop_reason


class StepFailed(RetinueError):
    """In a workflow: a member or a tool failed, or a person denied the call. Uncaught, it fails the run."""


class NotFound(RetinueError, LookupError):
    """There is no such app, orchestration, run or conversation, or it has expired."""


class RunConflict(RetinueError):
    """The run id is taken, or the run or its conversation is in no state for this."""


class RequestClosed(RetinueError):
    """Another answer, the deadline or the run's end came first.

    `how` is `"answered"`, `"expired"`, or `"withdrawn"`, which it is for an unknown request too. `by` is who answered.
    """

    def __init__(self, *args: object, how: str = "withdrawn", by: str | None = None) -> None:
        super().__init__(*args)
        self.how = how
        self.by = by


class InvalidAnswer(RetinueError, ValueError):
    """The answer is not of the kind that the request takes. The request stays open."""


class ModelError(RetinueError):
    """A model call failed. If it is `retryable`, the same request may succeed later. `status` is HTTP's."""

    def __init__(
        self, message: str, *, retryable: bool = False, retry_after: float | None = None, status: int | None = None
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.status = status


class ContextOverflow(ModelError):
    """The request is larger than the model's context window. An agent answers it with a shorter request."""


class ModelRefused(ModelError):
    """The model refused to answer, or a content filter stopped it. No fallback model is tried."""


class InvalidOutput(ModelError):
    """The model's answer still did not fit `output_type` after its repairs."""


class BudgetExceeded(RetinueError):
    def __init__(self, stop_reason: str) -> None:
        what = stop_reason.removesuffix("_budget")
        if what == "tenant":
            super().__init__("The run's tenant has spent what it may in this period: retry the run in the next.")
        else:
            super().__init__(f"The run has used up its {what} budget: retry it with a larger one.")
        self.stop_reason = stop_reason


def describe(error: BaseException) -> str:
    """One line that can be stored."""
    while isinstance(error, BaseExceptionGroup):  # whose own text names no cause
        error = error.exceptions[0]
    text = str(error) if isinstance(error, RetinueError) else f"{type(error).__name__}: {error}"
    return " ".join(masked(text).split())[:2000].encode(errors="replace").decode()
