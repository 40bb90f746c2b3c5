"""The actor that drives a conversation's runs, on a coordinator. It never waits for a member."""

from collections.abc import Callable, Mapping
from typing import Any

from runtime_core import (
    BrokerUnavailable,
    CodeMissing,
    ConfigurationError,
    LimitExceeded,
    MessageContext,
    Outcome,
    RoutedAgent,
    SerializationError,
    message_handler,
)
from runtime_core.internal import observers

from ..stored import names, records
from ..stored.state import RunState
from ..stored.transcript import Entry, Transcripts
from ..stored.wire import MemberOutcome, Report, Start, Stop, Trigger
from .app_code import AppCode
from .decision import Decision
from .dispatch import dispatch
from .driver import Driver
from .failure import fail, give_up_retry_if_unstorable, hold
from .opening import carry_over, left_unreported, open_run, opening_state, position
from .storing import store
from .turn import ManagerTurn


class ManagerActor(RoutedAgent):
    """Its state is the `RunState` of the conversation's latest run."""

    resident = False

    def __init__(self, app: AppCode, transcripts: Transcripts) -> None:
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
        turn = self._turn(ctx)
        unreported = [] if start.info.retry_of else await left_unreported(turn, self._saved)

        def prepare() -> tuple[Decision, Trigger | None]:
            decision = Decision(turn, opening_state(start, self._saved))
            decision.state.trace = observers(self.runtime).trace_context()
            carry_over(decision, unreported)
            return decision, open_run(decision, start)

        await self._decide_and_store(prepare)

    @message_handler
    async def on_outcome(self, outcome: Outcome, ctx: MessageContext) -> None:
        report = outcome.value or Report(steps=dict(outcome.steps), error=outcome.error or None)
        trigger = MemberOutcome(
            message_id=outcome.message_id,
            actor_type=outcome.recipient.type,
            interrupted=outcome.status == "cancelled",
            report=report,
        )
        await self.on_trigger(trigger, ctx)

    @message_handler
    async def on_trigger(self, trigger: Trigger, ctx: MessageContext) -> None:
        ending = self._saved.get("ending")
        if ending and ending["state"] == "failed":
            state = RunState.load(self._saved)
            hold(state, trigger, ctx.steps)
            give_up_retry_if_unstorable(state, self.runtime.limits.state_size)
            self._saved = state.dump()
        elif self._saved and not ending:
            turn = self._turn(ctx)
            await self._decide_and_store(lambda: (Decision(turn, RunState.load(self._saved)), trigger))

    @message_handler
    async def on_stop(self, stop: Stop, ctx: MessageContext) -> None:
        turn = self._turn(ctx)
        if self._saved and self._saved["info"]["run_id"] == stop.run_id:
            decision: Decision | None = Decision(turn, RunState.load(self._saved))
        else:
            decision = await self._unbegun(turn, stop.run_id)
        if decision and not decision.state.ending:
            decision.cancel(stop.reason, conversation_freed=stop.conversation_freed)
            self._saved = store(decision)

    async def _unbegun(self, turn: ManagerTurn, run_id: str) -> Decision | None:
        """For a run that was cancelled before its first turn committed."""
        run = await self.runtime.store.document(names.RUN, run_id)
        if run is None or run.body["state"] in records.ENDS:
            return None
        state = RunState(info=run.body["info"], **position(self._saved))
        if state.info.fork_of and (copied := await self.runtime.store.read_log(self.id.scope, names.TRANSCRIPT)):
            state.length, state.tip = len(copied), Entry.read(copied[-1][1]).writer
        decision = Decision(turn, state)
        carry_over(decision, await left_unreported(turn, self._saved))
        return decision

    def _turn(self, ctx: MessageContext) -> ManagerTurn:
        return ManagerTurn(self._app, self.runtime, ctx, self._transcripts)

    async def _decide_and_store(self, prepare: Callable[[], tuple[Decision, Trigger | None]]) -> None:
        """`prepare` starts a decision from the saved state. If one fails, another is started, which fails the run."""
        decision, trigger = prepare()
        try:
            if trigger:
                await Driver(decision).handle(trigger)
            await dispatch(decision)
        except (BrokerUnavailable, CodeMissing):
            raise
        except Exception as error:
            decision, _ = prepare()
            fail(decision, trigger, error)
        try:
            self._saved = store(decision)
        except (ConfigurationError, LimitExceeded, SerializationError) as error:
            decision, _ = prepare()
            fail(decision, trigger, error)
            # What is held for the retry will travel in messages, so it has to fit their limit too.
            limits = self.runtime.limits
            give_up_retry_if_unstorable(decision.state, min(limits.state_size, limits.message_size))
            self._saved = store(decision)
