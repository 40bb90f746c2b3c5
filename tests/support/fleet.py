"""Real `retinue` processes on one namespace."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

RETINUE = str(Path(sys.executable).parent / "retinue")


@dataclass
class Finished:
    code: int
    out: str
    err: str


class Process:
    """`output` is everything that it has printed."""

    def __init__(self, process):
        self.pid = process.pid
        self.output = ""
        self._process = process
        self._printed = asyncio.Condition()
        self._reader = asyncio.create_task(self._read())
        self._eof = False

    async def _read(self):
        while not self._eof:
            line = await self._process.stdout.readline()
            async with self._printed:
                self.output += line.decode(errors="replace")
                self._eof = not line
                self._printed.notify_all()

    async def prints(self, text):
        async with asyncio.timeout(120), self._printed:
            await self._printed.wait_for(lambda: text in self.output or self._eof)
        assert text in self.output, f"The process ended without printing {text!r}:\n{self.output}"

    def signal(self, number):
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    async def wait(self):
        code = await self._process.wait()
        await self._reader
        return code

    async def kill(self):
        self.signal(signal.SIGKILL)
        await self.wait()

    async def terminate(self):
        self.signal(signal.SIGTERM)
        return await self.wait()


class Fleet:
    def __init__(self, url, namespace, folder):
        self.folder = folder
        self.env = {**os.environ, "RETINUE_REDIS_URL": url, "RETINUE_NAMESPACE": namespace}
        # uv installs no bytecode, so with this variable each process would compile every library anew.
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.processes = []
        # A shell's background job ignores SIGINT, and its children would inherit that. A handler is not inherited.
        if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
            signal.signal(signal.SIGINT, lambda *_: None)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        for process in self.processes:
            await process.kill()
            print(f"--- process {process.pid}\n{process.output[-4000:]}")

    async def _spawn(self, arguments, env, **pipes):
        words = map(str, arguments)
        return await asyncio.create_subprocess_exec(
            RETINUE, *words, cwd=self.folder, env=self.env | (env or {}), limit=2**24, **pipes
        )

    async def start(self, *arguments, env=None, ready="is ready"):
        """A long-running command, once it has printed `ready`."""
        pipes = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE}
        process = Process(await self._spawn(arguments, env, stderr=asyncio.subprocess.STDOUT, **pipes))
        self.processes.append(process)
        if ready:
            await process.prints(ready)
        return process

    async def command(self, *arguments, env=None, input=b""):
        """A command, run to its end."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await self._spawn(arguments, env, **pipes)
        try:
            out, err = await process.communicate(input)
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        return Finished(process.returncode, out.decode(), err.decode())

    def terminal(self, *arguments, env=None):
        """A command on a pseudo-terminal."""
        from tests.support.terminal import Terminal

        terminal = Terminal([RETINUE, *map(str, arguments)], self.folder, self.env | (env or {}))
        self.processes.append(terminal)
        return terminal
