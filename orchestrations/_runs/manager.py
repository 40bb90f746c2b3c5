"""The actor that drives a conversation's runs, on a coordinator. It never waits for a member."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

from runtime_core import (
    BrokerUnavailable,
    CodeMissing,
    LimitExceeded,
    MessageContext,
    Outcome,
    RetinueError,
    RoutedAgent,
    SerializationError,
    message_handler,
)

from .._callables import resolved
from .._errors import describe
from . import names, records
from .draft import Draft
from .driver import Driver
from .failure import check_size, fail, fail_unstorable, hold, shed
from .opening import open_run, opening_state, position
from .settle import settle
from .state import Ending, RunState, current_trace
from .transcript import Entry, Transcripts
from .wire import Happened, Report, Reported, Start, Stop

if TYPE_CHECKING:
    from .app import App

_UNSTORABLE = "unstorable"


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
            draft.state.trace = current_trace.get()
            return draft, open_run(draft, start)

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
            hold(state, happened, ctx.steps)
            if ctx.attempt > 1:
                shed(self.runtime, state)
            self._saved = state.model_dump(exclude_defaults=True)
        elif self._saved and not ending:
            await self._drive(lambda: (self._draft(ctx, RunState.model_validate(self._saved)), happened))

    @message_handler
    async def on_stop(self, stop: Stop, ctx: MessageContext) -> None:
        if self._saved and self._saved["info"]["run_id"] == stop.run_id:
            state: RunState | None = RunState.model_validate(self._saved)
        else:
            state = await self._unbegun(stop.run_id)
        if state and not state.ending:
            draft = self._draft(ctx, state)
            draft.end(Ending(state="cancelled", stop_reason=stop.reason))
            self._saved = settle(draft)

    async def _unbegun(self, run_id: str) -> RunState | None:
        """The state of a run that was cancelled before its first turn committed."""
        run = await self.runtime.store.document(names.RUN, run_id)
        if run is None or run.body["state"] in records.ENDS:
            return None
        state = RunState(info=run.body["info"], **position(self._saved))
        if state.info.fork_of and (copied := await self.runtime.store.read_log(self.id.scope, names.TRANSCRIPT)):
            state.length, state.tip = len(copied), Entry.read(copied[-1][1]).tip
        return state

    def _draft(self, ctx: MessageContext, state: RunState) -> Draft:
        return Draft(self._app, self.runtime, ctx, self._transcripts, state)

    async def _drive(self, prepare: Callable[[], tuple[Draft, Happened | None]]) -> None:
        draft, happened = prepare()
        ctx = draft.ctx
        if ctx.attempt > 1 and _UNSTORABLE in ctx.steps:
            draft = fail_unstorable(draft, happened, await ctx.step(_UNSTORABLE, _giving("")), _UNSTORABLE)
        elif happened:
            try:
                await Driver(draft).handle(happened)
            except (BrokerUnavailable, CodeMissing):
                raise
            except Exception as error:
                draft = fail(prepare()[0], draft, happened, error)
        try:
            self._saved = settle(draft)
            if ctx.attempt > 1:  # A first try is spared the cost.
                check_size(self.runtime, self._saved)
        except (LimitExceeded, SerializationError) as error:
            # Effects cannot be taken back, so this try leaves a note, and the next one fails the run.
            if _UNSTORABLE not in ctx.steps:
                await ctx.step(_UNSTORABLE, _giving(describe(error)))
            raise RetinueError(describe(error)) from error


def _giving(text: str) -> Callable[[], Awaitable[str]]:
    return lambda: resolved(text)
