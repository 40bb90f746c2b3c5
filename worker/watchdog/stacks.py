"""Finding the line at which another process holds the GIL."""

import os
import re
import select
import sys
import time
from contextlib import suppress
from pathlib import Path

from runtime_core.internal import Line, users_lines

from .signs import DUMP_SIGNAL, INTERVAL

_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')
_NAMED = 5
_PATIENCE = 2.0


def find_holder(pid: int, idle_thread: int, stacks: int) -> str:
    """The words that follow "the GIL is held". `stacks` is the pipe to which the process writes its stacks."""
    busy = _busiest_thread(pid)
    _read(stacks, 0)  # what an earlier request left
    # Linux gives a signal to the thread whose id it is sent to. One that sleeps in users' code would wake too early.
    with suppress(ProcessLookupError):
        os.kill(busy or (idle_thread if sys.platform == "linux" else pid), DUMP_SIGNAL)
    threads = _read(stacks, _PATIENCE).split("\n\n")
    holders = [each for each in threads if busy and each.startswith("Current thread")]
    places = list(dict.fromkeys(filter(None, map(_place, holders or threads))))
    return " or ".join(places[:_NAMED]) or "at an unknown line"


def _place(thread: str) -> str:
    lines = users_lines([Line(file, int(number), function) for file, number, function in _FRAME.findall(thread)])
    # The outermost is the tool. The event loop's thread also has the script that started the command.
    lines = [line for line in lines if line.function != "<module>" and not line.file.endswith("/_retinue.py")]
    return f"by {lines[-1].function!r}, at {lines[0]}" if lines else ""


def _read(pipe: int, patience: float) -> str:
    data = b""
    while select.select([pipe], [], [], INTERVAL if data else patience)[0] and (chunk := os.read(pipe, 2**16)):
        data += chunk
    return data.decode(errors="replace")


def _busiest_thread(pid: int) -> int | None:
    """The thread that computes, if one does and the system tells."""
    before = _processor_ticks(pid)
    time.sleep(INTERVAL)
    used = {thread: ticks - before.get(thread, ticks) for thread, ticks in _processor_ticks(pid).items()}
    return max((thread for thread in used if used[thread] > 1), key=used.__getitem__, default=None)


def _processor_ticks(pid: int) -> dict[int, int]:
    ticks = {}
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            in_user_mode, in_kernel = (thread / "stat").read_text().rpartition(")")[2].split()[11:13]
            ticks[int(thread.name)] = int(in_user_mode) + int(in_kernel)
    return ticks
