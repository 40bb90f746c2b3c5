"""How code in a turn says what it is doing. Outside a turn, these do nothing."""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress
from contextvars import ContextVar
from types import TracebackType

from ._activities import Activity, Kind
from ._turn import Turn, current_turn

_enclosing: ContextVar[Activity | None] = ContextVar("retinue_activity", default=None)


def running(what: str) -> AbstractAsyncContextManager[None]:
    """Around users' code, such as "the tool 'refund'". The turn is reported, and blamed, under that name.

    Inside other users' code, the outer name stays. Entering can wait, so put it outside any timeout for that code.
    """
    return Doing(what, "code")


def waiting_for_provider(what: str) -> AbstractAsyncContextManager[None]:
    """Around a request to another machine, such as "the model 'small'".

    The turn keeps its slot. Once the wait has lasted, actor types that hold few slots may borrow it.
    """
    return Doing(what, "provider")


def waiting_without_slot(what: str) -> AbstractAsyncContextManager[None]:
    """Around a wait for permission to go on, such as "the rate limit 'small'".

    The turn keeps its lease and gives up its slot. It takes a slot again at the end, even if none is free.
    A process claims no more of an actor type while as many of its turns wait like this as the process has slots.
    """
    return Doing(what, "permit")


class Doing:
    """One activity, as a context manager. A class, since every model call and tool call passes through one."""

    __slots__ = ("_activity", "_kind", "_token", "_turn", "_what")

    def __init__(self, what: str, kind: Kind) -> None:
        self._what = what
        self._kind = kind
        self._turn: Turn | None = None

    async def __aenter__(self) -> None:
        turn, enclosing = current_turn.get(), _enclosing.get()
        if turn is None or not turn.handling:
            return
        parent = enclosing if enclosing in turn.activities.open else None
        if parent and parent.kind == self._kind == "code":
            return
        self._turn = turn
        self._activity = Activity(self._what, self._kind, turn.loop.time(), parent, asyncio.current_task(turn.loop))
        self._token = _enclosing.set(self._activity)
        turn.activities.open.append(self._activity)
        turn.engine.activity_changed(turn, self._activity)
        try:
            if turn.engine.must_ask(turn):
                await turn.engine.ask_to_proceed(turn)
        except BaseException:
            self._end(turn)
            raise

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if turn := self._turn:
            self._end(turn)
            if turn.engine.must_ask(turn) and not isinstance(error, asyncio.CancelledError | GeneratorExit):
                await turn.engine.ask_to_proceed(turn)

    def _end(self, turn: Turn) -> None:
        with suppress(ValueError):  # a coroutine that is collected unfinished ends in another context
            _enclosing.reset(self._token)
        turn.activities.end(self._activity, turn.loop.time())
        turn.engine.activity_changed(turn, self._activity)
