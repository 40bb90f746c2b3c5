"""Tasks that a handler or a tool starts. asyncio lets `sys.exit` in any task end the whole event loop."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from ._turn import current_turn


def guard_child_tasks(loop: asyncio.AbstractEventLoop) -> None:
    """From now on, `sys.exit` in a task that a turn has started fails that task alone. Other tasks are as before."""
    if not isinstance(factory := loop.get_task_factory(), _Factory):
        loop.set_task_factory(_Factory(factory))


class _Factory:
    def __init__(self, earlier: Any) -> None:
        self._earlier = earlier

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, /, **options: Any) -> "asyncio.Task[Any]":
        context = options.get("context")
        turn = current_turn.get() if context is None else context.get(current_turn)
        if turn is None or not asyncio.iscoroutine(work):
            return self._make(loop, work, options)
        guarded: Any = _without_exit(work)
        guarded.__qualname__ = getattr(work, "__qualname__", guarded.__qualname__)  # for the task's repr

        def ended(task: "asyncio.Task[Any]") -> None:
            turn.child_tasks.discard(task)
            if task.cancelled():
                work.close()  # if it never began, Python would warn that it was never awaited

        turn.child_tasks.add(task := self._make(loop, guarded, options))
        task.add_done_callback(ended)
        return task

    def _make(self, loop: asyncio.AbstractEventLoop, work: Any, options: dict[str, Any]) -> "asyncio.Task[Any]":
        return self._earlier(loop, work, **options) if self._earlier else asyncio.Task(work, loop=loop, **options)


async def _without_exit(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except SystemExit as error:
        raise RuntimeError(f"A task exited with {error.code!r}.") from error
