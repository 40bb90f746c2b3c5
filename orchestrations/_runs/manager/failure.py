"""What a failed run keeps, so that a retry repeats nothing that had finished."""

import logging
from collections.abc import Mapping

from runtime_core import RetinueError, SerializationError
from runtime_core.internal import pack

from ..._agents.probes import note_failure
from ..._errors import BudgetExceeded, describe
from ..stored.state import RunState
from ..stored.wire import Answered, MemberOutcome, Trigger
from .decision import Decision

logger = logging.getLogger("retinue.runs")


def fail(decision: Decision, trigger: Trigger | None, error: Exception) -> None:
    """End a run because its manager could not handle `trigger`. `decision` is a new one, in place of the failed one."""
    state, trace = decision.state, None if isinstance(error, RetinueError) else error
    note_failure(decision.turn.runtime, error)
    logger.warning("Run %r failed: %s", state.info.run_id, describe(error), exc_info=trace)
    if trigger is None:
        decision.hold_again()
        return decision.fail(describe(error))
    _keep_for_retry(decision, trigger)
    if isinstance(error, BudgetExceeded):
        decision.fail(describe(error), error.stop_reason)
    else:
        decision.fail(f"The manager of {state.info.orchestration} failed: {describe(error)}")


def _keep_for_retry(decision: Decision, trigger: Trigger) -> None:
    state, consultations = decision.state, decision.turn.consultations
    state.steps = {name: step for name, step in decision.turn.ctx.steps.items() if name not in consultations.forgotten}
    state.paid = [step for step in state.paid if step in state.steps]
    state.held.append(trigger)


def give_up_retry_if_unstorable(state: RunState, allowed: int) -> None:
    """Drop what a failed run keeps for its retry, if the state cannot be stored in `allowed` bytes."""
    try:
        fits = len(pack(state.dump(), "the run's state")) <= allowed
    except SerializationError:
        fits = False
    if not fits:
        state.frames, state.tasks, state.requests, state.held, state.steps = {}, {}, {}, [], {}


def hold(state: RunState, trigger: Trigger, steps: Mapping[str, bytes]) -> None:
    """Keep what reaches a run that has failed. A second failure is not kept: the retry tries that again too."""
    state.steps.update(steps)
    if isinstance(trigger, MemberOutcome):
        if not state.assignment_of(trigger):
            return
        if trigger.report.error:
            trigger.report.error, trigger.interrupted = None, True
    elif isinstance(trigger, Answered) and trigger.answer is None:
        return
    state.held.append(trigger)
