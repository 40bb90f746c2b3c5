"""Reading the replies to a process's calls from their stream, where a signal alone will not do."""

from collections.abc import Callable
from typing import Any

import msgpack

from ._batches import Batches, Operation
from ._requests import Requests


class Replies:
    """Signals that hold a reply are also stored, until a heartbeat says that this process has seen them."""

    def __init__(
        self,
        batches: Batches,
        request: Requests,
        *,
        replicated: bool,
        deliver: Callable[[list[Any]], None],
        on_unreadable: Callable[[], None],
    ) -> None:
        self._batches = batches
        self._request = request
        self._replicated = replicated
        self._deliver = deliver
        self._on_unreadable = on_unreadable
        self._last_seen = b""
        self._fetching = 0

    def on_message(self, reply_id: bytes, signals: list[list[Any]] | int) -> None:
        """In place of large replies comes their size. With replicas, a reply counts once a batch has read it."""
        if isinstance(signals, int):
            self._fetch(reply_id, signals)
        elif reply_id and self._replicated:
            self._fetch(reply_id, 0)
        else:
            self._receive(reply_id, signals)

    async def catch_up(self) -> None:
        """Read all that is stored, since signals may have been lost."""
        after = b"-"
        while entries := await self._request("replies", after, "+", patient=True):
            self._receive_stored(entries)
            after = b"(" + entries[-1][0]
        self._fetching = 0

    def take_last_seen(self) -> bytes:
        """The id up to which the stream can be trimmed, or nothing."""
        if self._fetching:  # an earlier reply is still to be read
            return b""
        seen, self._last_seen = self._last_seen, b""
        return seen

    def _fetch(self, reply_id: bytes, size: int) -> None:
        def settle(entries: Any) -> None:
            if type(entries) is not list:
                return self._on_unreadable()  # the stream stays untrimmed until `catch_up` has read it
            self._fetching -= 1
            self._receive_stored(entries)

        self._fetching += 1
        data = self._batches.pack("replies", reply_id, reply_id)
        self._batches.submit(Operation(data, settle, weight=size))

    def _receive_stored(self, entries: list[list[Any]]) -> None:
        for id, (_, packed) in entries:
            self._receive(id, msgpack.unpackb(packed, raw=True))

    def _receive(self, reply_id: bytes, signals: list[list[Any]]) -> None:
        self._last_seen = reply_id or self._last_seen
        for signal in signals:
            self._deliver(signal)
