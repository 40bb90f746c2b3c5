"""The watchdog's program. It imports next to nothing until its host falls silent, so it is small and starts fast."""

import signal

from .host import NOTICED_AFTER, Host


def main(pid: int, stacks: int, limit: float) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # they are meant for the host, which drains
        signal.signal(number, signal.SIG_IGN)
    host = Host(pid)
    while True:
        host.listen()
        if host.sign and host.silent_for >= NOTICED_AFTER:
            from .standing_in import stand_in

            stand_in(host, host.sign, stacks, limit)
