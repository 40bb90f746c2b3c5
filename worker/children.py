"""`retinue` processes that another one starts, and that never outlive it."""

import asyncio
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from subprocess import PIPE, STDOUT

from runtime_core import ConfigurationError

logger = logging.getLogger("retinue.process")

_READY_FD = "_RETINUE_READY_FD"
_BACKOFF = 0.25, 30.0
_LONGEST_AFTER_READY = 2.0  # it can start, so a message may have killed it: the others should not wait for that one
_LAST_WORDS = 2.0
_ERROR = "Error: "

# The shell becomes the child, and leaves a guard that reads our end of a pipe. However we end, the kernel closes
# that pipe, and the guard kills the child's process group, even if the child is frozen or holds the GIL.
_GUARDED = '{ (trap "" TERM; read _ <&3; kill -9 0) >/dev/null 2>&1 & } 3<&0; exec "$@" </dev/null'


def report_ready(address: str = "") -> None:
    """Tell the parent, if this process is a child, that it has started and where its endpoints are."""
    if fd := os.environ.pop(_READY_FD, None):
        with suppress(OSError), socket.socket(fileno=int(fd)) as parent:
            parent.sendall(f"{address}\n".encode())


class Child:
    """`retinue ARGUMENTS`, for a command that calls `report_ready`. It gets no signals from the terminal.

    Args:
        env: Added to this process's environment. Secrets go here, since anyone can read arguments.
        output: Gets each line that the child prints. By default the child prints where this process does.
    """

    def __init__(
        self, *arguments: str, env: Mapping[str, str] | None = None, output: Callable[[str], object] | None = None
    ) -> None:
        self.arguments = arguments
        self.pid = 0
        self.ready = False
        self.address = ""
        self._env = dict(env or {})
        self._output = output
        self._process: asyncio.subprocess.Process | None = None
        self._life: asyncio.Task[int] | None = None
        self._lifeline = -1
        self._error = ""
        self._stopping = asyncio.Event()

    async def start(self) -> None:
        """Return once it is ready, or has been stopped.

        Raises:
            ConfigurationError: It ended before that. The message is the child's own.
        """
        if self._stopping.is_set():
            return
        self._error = ""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                self._process = process = await self._spawn(theirs.fileno())
            self.pid, self._life = process.pid, asyncio.create_task(self._live(process))
            if self._stopping.is_set():  # `stop` came while there was no process to signal
                self.signal(signal.SIGTERM)
            ours.setblocking(False)
            report = await asyncio.get_running_loop().sock_recv(ours, 1024)
        if report:
            self.address, self.ready = report.decode().strip(), process.returncode is None
            return
        code = await self.wait()
        if not self._stopping.is_set():
            raise ConfigurationError(self._error or f"`retinue {self.arguments[0]}` {_ending(code)} as it started.")

    async def supervise(self) -> None:
        """After `start`, start it again whenever it ends, until `stop`."""
        pause, longest = _BACKOFF
        started = True
        while True:
            began = time.monotonic()
            code = await self.wait()
            if self._stopping.is_set():
                return
            if time.monotonic() - began > longest:
                pause = _BACKOFF[0]
            elif started:
                pause = min(pause, _LONGEST_AFTER_READY)
            logger.warning("Process %d %s, and starts again in %g s", self.pid, _ending(code), pause)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), pause)
            pause = min(pause * 2, longest)
            try:
                await self.start()
                started = True
            except (ConfigurationError, OSError) as error:
                started = False
                logger.error("%s", error)

    def stop(self) -> None:
        """Make it drain, and end its supervision. A second call makes it hand its turns back at once."""
        self.signal(signal.SIGINT if self._stopping.is_set() else signal.SIGTERM)  # two of a kind can merge
        self._stopping.set()
        self.ready = False

    def signal(self, number: int) -> None:
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    async def wait(self) -> int:
        """Its exit code, once it has ended."""
        return await asyncio.shield(self._life) if self._life else 0

    async def close(self) -> None:
        """Kill it, if it still runs."""
        self._stopping.set()
        self.signal(signal.SIGKILL)
        await self.wait()

    async def _spawn(self, ready_fd: int) -> asyncio.subprocess.Process:
        command = [sys.executable, "-P", "-m", "_retinue", *self.arguments]
        guarded, self._lifeline = os.pipe()
        try:
            return await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _GUARDED, "retinue", *command),
                env={**os.environ, **self._env, _READY_FD: str(ready_fd)},
                stdin=guarded,
                stdout=PIPE if self._output else None,
                stderr=STDOUT if self._output else PIPE,
                pass_fds=[ready_fd],
                start_new_session=True,
            )
        except BaseException:
            os.close(self._lifeline)
            raise
        finally:
            os.close(guarded)

    async def _live(self, process: asyncio.subprocess.Process) -> int:
        stream = process.stdout or process.stderr
        assert stream
        relay = asyncio.create_task(self._relay(stream))
        try:
            return await process.wait()
        finally:
            self.ready, self.address = False, ""
            os.close(self._lifeline)
            await asyncio.wait([relay], timeout=_LAST_WORDS)  # a daemon that it left may hold the pipe
            relay.cancel()

    async def _relay(self, stream: asyncio.StreamReader) -> None:
        """Whole lines only, so that the lines of several children never mix."""
        rest = b""
        while chunk := await stream.read(2**16):
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                self._print(line.decode(errors="replace"))
        if rest:
            self._print(rest.decode(errors="replace"))

    def _print(self, line: str) -> None:
        if line.startswith(_ERROR) and not (self.ready or self._stopping.is_set()):
            self._error = line.removeprefix(_ERROR)
        elif self._output:
            self._output(line)
        else:
            with suppress(OSError):
                print(line, file=sys.stderr, flush=True)


async def start_all(children: Sequence[Child]) -> None:
    """Start them together. If one cannot start, all are killed and its error is raised."""
    starts = [asyncio.create_task(child.start()) for child in children]
    try:
        await asyncio.gather(*starts)
    except BaseException:
        await asyncio.gather(*(child.close() for child in children))
        await asyncio.gather(*starts, return_exceptions=True)
        raise


def _ending(code: int) -> str:
    return f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
