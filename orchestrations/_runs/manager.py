"""The actor that drives a conversation's runs, on a coordinator. It never waits for a member."""

import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from runtime_core import (
    BrokerUnavailable,
    CodeMissing,
    MessageContext,
    Outcome,
    RetinueError,
    RoutedAgent,
    message_handler,
)

from .._errors import BudgetExceeded, describe
from . import names, records
from .draft import Draft
from .driver import Driver
from .opening import open_run, opening_state
from .settle import close, settle
from .state import Ending, RunState
from .transcript import Transcripts
from .wire import Answered, Begin, Report, Reported, RunInfo, Start, Stop

if TYPE_CHECKING:
    from .app import App

logger = logging.getLogger("retinue.runs")

Happened = Begin | Reported | Answered


class ManagerActor(RoutedAgent):
    resident = False

    def __init__(self, app: "App", transcripts: Transcripts) -> None:
        super().__init__(f"Drives the runs of {app.name}.")
        self._app = app
        self._transcripts = transcripts
        self._saved: Mapping[str, Any] = {}

    async def save_state(self) -> Mapping[str, Any]:
        return self._saved

    async def load_state(self, state: Mapping[str, Any]) -> None:
        self._saved = state

    @message_handler
    async def on_start(self, start: Start, ctx: MessageContext) -> None:
        def prepare() -> tuple[Draft, Happened | None]:
            draft = self._draft(ctx, opening_state(start, self._saved))
            begin = open_run(draft, start)
            held, steps, draft.state.held, draft.state.steps = draft.state.held, draft.state.steps, [], {}
            for happened in held:  # each in a turn of its own, as it first came
                ctx.effects.tell(happened, self.id, steps=steps)
            return draft, begin

        await self._drive(prepare)

    @message_handler
    async def on_outcome(self, outcome: Outcome, ctx: MessageContext) -> None:
        report = outcome.value or Report(steps=dict(outcome.steps), error=outcome.error or None)
        reported = Reported(
            message_id=outcome.message_id,
            actor_type=outcome.recipient.type,
            interrupted=outcome.status == "cancelled",
            report=report,
        )
        await self.on_happened(reported, ctx)

    @message_handler
    async def on_happened(self, happened: Happened, ctx: MessageContext) -> None:
        ending = self._saved.get("ending")
        if ending and ending["state"] == "failed":
            state = RunState.model_validate(self._saved)
            state.held.append(happened)
            self._saved = state.model_dump(exclude_defaults=True)
        elif self._saved and not ending:
            await self._drive(lambda: (self._draft(ctx, RunState.model_validate(self._saved)), happened))

    @message_handler
    async def on_stop(self, stop: Stop, ctx: MessageContext) -> None:
        ending = Ending(state="cancelled", stop_reason=stop.reason)
        if self._saved and self._saved["info"]["run_id"] == stop.run_id:
            if "ending" not in self._saved:
                draft = self._draft(ctx, RunState.model_validate(self._saved))
                draft.end(ending)
                self._saved = settle(draft)
        elif (run := await self.runtime.store.document(names.RUN, stop.run_id)) and run.body[
            "state"
        ] not in records.ENDS:
            # It was cancelled before its first turn committed.
            progress = {"length": self._saved.get("length", 0)}
            close(ctx.effects, RunInfo.model_validate(run.body["info"]), ending, self._app.retention, progress)

    def _draft(self, ctx: MessageContext, state: RunState) -> Draft:
        return Draft(self._app, self.runtime, ctx, self._transcripts, state)

    async def _drive(self, prepare: Callable[[], tuple[Draft, Happened | None]]) -> None:
        draft, happened = prepare()
        if happened:
            try:
                await Driver(draft).handle(happened)
            except (BrokerUnavailable, CodeMissing):
                raise
            except Exception as error:
                draft = _failed(draft, prepare()[0], happened, error)
        self._saved = settle(draft)


def _failed(failed: Draft, draft: Draft, happened: Happened, error: Exception) -> Draft:
    """The run as it was before the decision, ended, with all that a retry needs to make the decision again."""
    state, trace = draft.state, None if isinstance(error, RetinueError) else error
    logger.warning("Run %r failed: %s", state.info.run_id, describe(error), exc_info=trace)
    state.steps = {name: step for name, step in draft.ctx.steps.items() if name not in failed.forgotten}
    for step, agent, usage in failed.charges:
        draft.charge(agent, usage)
        state.paid.append(step)
    state.paid = [step for step in state.paid if step in state.steps]
    if isinstance(happened, Reported):
        for task in state.tasks.values():
            if (task.message_id, names.member_type(state.info.app, task.member)) == (
                happened.message_id,
                happened.actor_type,
            ):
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
