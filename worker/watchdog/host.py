"""The watchdog's view of its host."""

import json
import os
import select
import subprocess
from pathlib import Path

from .signs import INTERVAL, Sign

NOTICED_AFTER = 1.0


class Host:
    """The watchdog's parent, as seen through standard input and the system's process table."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.sign: Sign | None = None
        self.silent_for = 0.0
        self._unread = b""

    def listen(self) -> None:
        """Wait for a sign of life, for one interval at most. Ends this program when the host has ended."""
        if select.select([0], [], [], INTERVAL)[0]:
            if not (data := os.read(0, 2**16)):
                os._exit(0)
            *lines, self._unread = (self._unread + data).split(b"\n")
            if lines:
                self.sign, self.silent_for = Sign(*json.loads(lines[-1])), 0.0
        elif os.getppid() != self.pid:  # a process that it forked still holds the pipe
            os._exit(0)
        else:  # counted, not read from a clock: this process may have been frozen along with it
            self.silent_for = 0.0 if self._is_frozen() else self.silent_for + INTERVAL

    def _is_frozen(self) -> bool:
        if self.silent_for < NOTICED_AFTER - INTERVAL:
            return False
        try:
            state = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2]
        except OSError:
            state = subprocess.run(["ps", "-o", "stat=", "-p", str(self.pid)], capture_output=True, text=True).stdout
        return state.strip()[:1] in ("T", "t", "Z", "")
