"""The tasks of one process that wait for a log or a document to change."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Watchers:
    def __init__(self) -> None:
        self._waiting: dict[bytes, set[asyncio.Future[None]]] = {}

    @contextmanager
    def watching(self, target: str) -> Iterator[asyncio.Future[None]]:
        """A future that is done when Redis reports a change, or may have failed to."""
        name = target.encode(errors="replace")
        watchers = self._waiting.setdefault(name, set())
        watchers.add(changed := asyncio.get_running_loop().create_future())
        try:
            yield changed
        finally:
            watchers.discard(changed)
            if not watchers:
                del self._waiting[name]

    def wake(self, *targets: bytes) -> None:
        """With no target, wakes them all."""
        for target in targets or self._waiting:
            for watcher in self._waiting.get(target, ()):
                if not watcher.done():
                    watcher.set_result(None)
