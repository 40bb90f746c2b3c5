"""Noticing that an app's code has changed."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.util import cache_from_source
from pathlib import Path

from watchfiles import Change, awatch

logger = logging.getLogger("retinue.process")

_NOT_CODE = ("site-packages", "node_modules")


class Changes:
    """The Python files that have changed since `next` last returned."""

    def __init__(self) -> None:
        self._files: set[Path] = set()
        self._some = asyncio.Event()

    def add(self, file: Path) -> None:
        # Python would take its cache for current after an edit of the same size in the same second.
        with suppress(OSError):
            Path(cache_from_source(str(file))).unlink()
        self._files.add(file)
        self._some.set()

    async def next(self) -> list[Path]:
        await self._some.wait()
        self._some.clear()
        files, self._files = self._files, set()
        return sorted(files)


@asynccontextmanager
async def watching(app: str) -> AsyncIterator[Changes]:
    """Watch the working folder, and the folder of the app's file if that is elsewhere."""
    folders, source = [Path.cwd()], Path(app.partition(":")[0]).resolve()
    if source.is_file() and not source.is_relative_to(folders[0]):
        folders.append(source.parent)
    changes, stop = Changes(), asyncio.Event()

    def is_code(change: Change, name: str) -> bool:
        path = Path(name)
        return path.suffix == ".py" and any(
            not any(part.startswith(".") or part in _NOT_CODE for part in path.relative_to(folder).parts)
            for folder in folders
            if path.is_relative_to(folder)
        )

    async def watch() -> None:
        try:
            async for found in awatch(*folders, watch_filter=is_code, stop_event=stop, ignore_permission_denied=True):
                for _, name in found:
                    changes.add(Path(name))
        except (OSError, RuntimeError, ExceptionGroup) as error:
            logger.error("Changes are not reloaded (%s): set WATCHFILES_FORCE_POLLING=1, and start again", error)

    watcher = asyncio.create_task(watch())
    try:
        yield changes
    finally:
        stop.set()
        await watcher
