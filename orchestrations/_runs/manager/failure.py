"""What a failed run keeps, so that a retry repeats nothing that had finished."""

import logging

from runtime_core import RetinueError

from ..._agents.probes import note_failure
from ..._errors import BudgetExceeded, StepFailed, describe
from ..stored.wire import Answered, Begin, MemberOutcome, Moved, Seated, TimerDue, Trigger
from .decision import Decision
from .endings import forget_timeout

logger = logging.getLogger("retinue.runs")

_SETTLED = " (That step is on record, so a retry of the same code fails alike: fork the run at a turn before it.)"


def fail(decision: Decision, trigger: Trigger | None, error: Exception) -> None:
    """End a run because its manager could not handle `trigger`. `decision` is a new one, in place of the failed one."""
    state, trace = decision.state, None if isinstance(error, RetinueError) else error
    note_failure(decision.turn.runtime, error)
    logger.warning("Run %r failed: %s", state.info.run_id, describe(error), exc_info=trace)
    if trigger is None:
        decision.hold_again()
        return decision.fail(describe(error))
    tried_again = _keep_for_retry(decision, trigger, error)
    if isinstance(error, BudgetExceeded):
        decision.fail(describe(error), error.stop_reason)
    elif isinstance(error, StepFailed):
        decision.fail(describe(error) + ("" if tried_again else _SETTLED))
    else:
        decision.fail(f"The manager of {state.info.orchestration} failed: {describe(error)}")


def _keep_for_retry(decision: Decision, trigger: Trigger, error: Exception) -> bool:
    """Returns whether a retry gives some step another try."""
    state, forgotten = decision.state, decision.turn.consultations.forgotten
    state.steps = {name: step for name, step in decision.turn.ctx.steps.items() if name not in forgotten}
    state.paid = [step for step in state.paid if step in state.steps]
    wait = decision.work.tasks.get(trigger.assignment) if isinstance(trigger, TimerDue) else None
    if wait and wait.kind == "signal" and isinstance(error, TimeoutError | StepFailed):
        wait.until, wait.message_id = None, ""
        decision.work.put(wait)
        return True
    if isinstance(trigger, MemberOutcome) and (assignment := decision.work.sender_of(trigger)):
        forget_timeout(assignment, trigger.report.error or "")
        decision.work.put(assignment)
    again = _to_try_again(trigger)
    if not isinstance(trigger, Moved):
        state.held.append(again)
    return again is not trigger


def _to_try_again(trigger: Trigger) -> Trigger:
    """A member's failure is not kept: the retry gives that member its turn again, with its finished steps."""
    if isinstance(trigger, Seated):  # the seat is gone, and a retry asks for another
        return Begin(seed=trigger.seed)
    if isinstance(trigger, MemberOutcome) and trigger.report.error:
        report = trigger.report.model_copy(update={"error": None})
        return trigger.model_copy(update={"report": report, "interrupted": True})
    return trigger


def give_up_retry(decision: Decision) -> None:
    """Drop what a failed run keeps for its retry, since that cannot be stored."""
    decision.work.clear()
    decision.state.steps = {}


def hold(decision: Decision, trigger: Trigger) -> None:
    """Keep what reaches a run that has failed."""
    decision.state.steps.update(decision.turn.ctx.steps)
    if isinstance(trigger, Seated | Moved):
        return
    unexpected = isinstance(trigger, MemberOutcome) and not decision.work.sender_of(trigger)
    if not (unexpected or (isinstance(trigger, Answered) and trigger.answer is None)):
        decision.state.held.append(_to_try_again(trigger))
