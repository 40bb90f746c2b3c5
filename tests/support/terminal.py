"""A process on a pseudo-terminal, and what a person would see of it."""

import asyncio
import os
import pty
import subprocess
import termios
from contextlib import suppress

import pyte

from tests.support.waiting import eventually

ROWS, COLUMNS = 80, 120


class Terminal:
    def __init__(self, command, folder, env):
        self._keyboard, device = pty.openpty()
        termios.tcsetwinsize(device, (ROWS, COLUMNS))
        self._screen = pyte.Screen(COLUMNS, ROWS)
        self._stream = pyte.ByteStream(self._screen)
        env = env | {"TERM": "xterm-256color", "COLUMNS": str(COLUMNS), "LINES": str(ROWS)}
        self._process = subprocess.Popen(command, cwd=folder, env=env, stdin=device, stdout=device, stderr=device)
        self.pid = self._process.pid
        os.close(device)
        self._hung_up = asyncio.Event()
        asyncio.get_running_loop().add_reader(self._keyboard, self._read)

    def _read(self):
        data = b""
        with suppress(OSError):
            data = os.read(self._keyboard, 65_536)
        self._stream.feed(data)
        if not data:
            asyncio.get_running_loop().remove_reader(self._keyboard)
            self._hung_up.set()

    @property
    def output(self):
        """The screen as it is now."""
        return "\n".join(line.rstrip() for line in self._screen.display).strip()

    async def shows(self, text):
        await eventually(lambda: text in self.output or self._hung_up.is_set(), timeout=120)
        assert text in self.output

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    async def wait(self):
        await self._hung_up.wait()
        return await asyncio.to_thread(self._process.wait)

    async def kill(self):
        self._process.kill()
        await self.wait()
        os.close(self._keyboard)
