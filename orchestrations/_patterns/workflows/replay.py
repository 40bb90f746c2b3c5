"""Bringing a workflow's function to where its record ends, and adding to that record.

A record is `[time, ending, started, cancelled]`: how one step ended, and what the function then did. The first has
the random seed in place of an ending.
"""

import asyncio
import contextvars
import os
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

from runtime_core import CodeMissing
from runtime_core.internal import pack, unpack

from ..._file_store import FileStore
from ..._messages import ChatMessage
from ..._requests import Answer
from ..actions import Done
from ..team import Recording
from .execution import Execution, Progress

T = TypeVar("T")

Begin: TypeAlias = Callable[[], Awaitable[Callable[[Execution], Coroutine[Any, Any, Any]]]]
"""Reads the task, and gives what makes the function's coroutine."""

_AT_ONCE = 200  # records, before other conversations get the event loop
_VALUES: dict[str, type[ChatMessage | Answer]] = {"message": ChatMessage, "answer": Answer}


class _Live:
    """Holds an execution for as long as a cache does, and ends its tasks afterwards."""

    def __init__(self, execution: Execution) -> None:
        self.execution = execution
        weakref.finalize(self, _close_soon, execution, asyncio.get_running_loop())


def _close_soon(execution: Execution, loop: asyncio.AbstractEventLoop) -> None:
    if loop.is_closed():
        with suppress(RuntimeError):
            execution.close()
    else:
        loop.call_soon_threadsafe(execution.close)


async def advance(
    workflow: str, recording: Recording, begin: Begin, done: Done | None, now: float, files: FileStore
) -> tuple[Execution, Progress]:
    """Start the function, or tell it of one more step. Raises `CodeMissing` if it departs from its record."""
    unseen, recording.unseen = recording.unseen, []
    ending: Any = os.urandom(8).hex() if done is None else _dumped(done)
    if recording.live is None:
        began, seed = unseen[0][:2] if unseen else (now, ending)
        recording.live = _Live(Execution(seed, began))
    execution: Execution = recording.live.execution
    function = None if execution.has_started else await begin()

    async def load(ending: Any) -> Done | str:
        """The record has references, and the function gets the files themselves."""
        if isinstance(ending, str):
            return ending
        done = _loaded(ending)
        return replace(done, value=await files.with_data(done.value, dumped=True))

    def take(time: float, ending: Done | str) -> Progress:
        if isinstance(ending, str):
            assert function is not None
            return execution.start(function(execution))
        return execution.finish_step(ending, time)

    def replay(records: list[Any]) -> None:
        for time, ending, started, cancelled in records:
            _compare(workflow, execution, take(time, ending), started, cancelled)

    for first in range(0, len(unseen), _AT_ONCE):
        records = [[time, await load(ended), *rest] for time, ended, *rest in unseen[first : first + _AT_ONCE]]
        await _outside_any_task(partial(replay, records))
    # As a copy, which is what a replay gets, and so that the function cannot change its own record.
    progress = await _outside_any_task(partial(take, now, await load(unpack(pack(ending, "the step's result")))))
    recording.added.append([now, ending, progress.labels, progress.cancelled])
    return execution, progress


def _compare(
    workflow: str, execution: Execution, progress: Progress, started: dict[str, str], cancelled: list[str]
) -> None:
    missing = [label for key, label in started.items() if key not in progress.labels]
    new = [label for key, label in progress.labels.items() if key not in started]
    if missing and new:
        how = f"calls {new[0]} with other input" if new[0] == missing[0] else f"calls {new[0]} instead of {missing[0]}"
    elif execution.main.done():
        error = None if execution.main.cancelled() else execution.main.exception()
        how = f"raises {error!r:.200}" if error else "returns"
        how += f" instead of calling {missing[0]}" if missing else " where it had gone on"
    elif missing or new:
        how = f"does not call {missing[0]}" if missing else f"calls {new[0]}, which it had not"
    elif set(cancelled) != set(progress.cancelled):
        how = "cancels other steps than it had"
    else:
        return
    raise CodeMissing(
        f"The workflow {workflow!r} departs from the run's record: it {how}. If its code has changed, deploy the code "
        "that the run began with. If not, it depends on something besides its steps, such as the clock, a set's order "
        "or a global variable."
    )


async def _outside_any_task(function: Callable[[], T]) -> T:
    loop = asyncio.get_running_loop()
    result: asyncio.Future[T] = loop.create_future()

    def run() -> None:
        if not result.done():
            try:
                result.set_result(function())
            except Exception as error:
                result.set_exception(error)

    # The function's loop copies this context. The turn's leads back to `_Live`, which would then never be finalized.
    loop.call_soon(run, context=contextvars.Context())
    return await result


def _dumped(done: Done) -> list[Any]:
    kind = next((name for name, cls in _VALUES.items() if isinstance(done.value, cls)), "")
    return [done.key, kind, done.value.model_dump(exclude_defaults=True) if kind else done.value, done.error]


def _loaded(stored: list[Any]) -> Done:
    key, kind, value, error = stored
    return Done(key, _VALUES[kind].model_validate(value) if kind else value, error)
