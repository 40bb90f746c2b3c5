"""What a failed run keeps, so that a retry repeats nothing that had finished."""

import logging
from collections.abc import Mapping
from typing import Any

import msgpack

from runtime_core import LimitExceeded, RetinueError, Runtime, SerializationError

from .._errors import BudgetExceeded, describe
from .._telemetry.seam import on_failure
from . import names
from .draft import Draft
from .state import Ending, RunState
from .wire import Answered, Happened, Reported

logger = logging.getLogger("retinue.runs")


def fail(draft: Draft, failed: Draft, happened: Happened, error: Exception) -> Draft:
    """End `draft`, the run as it was before the decision, with all that a retry needs to make the decision again."""
    on_failure.get()(error)
    state, trace = draft.state, None if isinstance(error, RetinueError) else error
    logger.warning("Run %r failed: %s", state.info.run_id, describe(error), exc_info=trace)
    state.steps = {name: step for name, step in draft.ctx.steps.items() if name not in failed.forgotten}
    for step, agent, usage in failed.charges:
        draft.charge(agent, usage)
        state.paid.append(step)
    state.paid = [step for step in state.paid if step in state.steps]
    if isinstance(happened, Reported) and (task := state.sender_of(happened)):
        for usage in happened.report.charges.values():
            draft.charge(task.member, usage)
        task.paid += happened.report.charges
        happened.report.charges = {}
    state.held.append(happened)
    if isinstance(error, BudgetExceeded):
        draft.end(Ending(state="failed", stop_reason=error.stop_reason, error=describe(error)))
    else:
        cause = f"The manager of {state.info.orchestration} failed: {describe(error)}"
        draft.end(Ending(state="failed", stop_reason="error", error=cause))
    return draft


def fail_unstorable(draft: Draft, happened: Happened | None, cause: str, note: str) -> Draft:
    """End a run whose decision could not be stored. `note` is the step that said so."""
    state, draft.forgotten = draft.state, {note}
    if happened:
        fail(draft, draft, happened, RetinueError(cause))
    else:
        state.held, state.steps, draft.resumed = draft.resumed, draft.resumed_steps, []
        draft.end(Ending(state="failed", stop_reason="error", error=cause))
    shed(draft.runtime, state)
    return draft


def check_size(runtime: Runtime, saved: Mapping[str, Any]) -> None:
    """The runtime checks this too, but after the handler, where no run can be failed."""
    size, allowed = len(msgpack.packb(saved, default=str)), runtime.limits.state_size
    if size > allowed:
        raise LimitExceeded(
            f"The run's state takes {size:,} bytes, and the limit is {allowed:,}: "
            "keep replies and tool results smaller, or raise Limits.state_size."
        )


def shed(runtime: Runtime, state: RunState) -> None:
    """Give up what a failed run keeps for its retry, if that cannot be stored."""
    saved = state.model_dump(exclude_defaults=True)
    try:
        runtime.effects().put_document(names.RUN, state.info.run_id, saved)
        check_size(runtime, saved)
    except (LimitExceeded, SerializationError):
        state.frames, state.tasks, state.requests, state.held, state.steps = {}, {}, {}, [], {}


def hold(state: RunState, happened: Happened, steps: Mapping[str, bytes]) -> None:
    """Keep what reaches a run that has failed. A second failure is not kept: the retry tries that again too."""
    state.steps.update(steps)
    if isinstance(happened, Reported):
        if not state.sender_of(happened):
            return
        if happened.report.error:
            happened.report.error, happened.interrupted = None, True
    elif isinstance(happened, Answered) and happened.answer is None:
        return
    state.held.append(happened)
