"""Where Redis is, and how to open a connection to it."""

from typing import Any
from urllib.parse import urlsplit

from redis.asyncio.connection import AbstractConnection, Connection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from runtime_core import ConfigurationError

_CONNECT_TIMEOUT = 3.0


class Endpoint:
    """`str()` gives the address without its credentials."""

    def __init__(self, url: str) -> None:
        try:
            options: dict[str, Any] = dict(parse_url(url))
            parts = urlsplit(url)
        except ValueError:
            # The cause is left out because it may quote the password.
            raise ConfigurationError(
                "The Redis URL cannot be read: write it as redis://[user:password@]host:port, "
                "rediss://... or unix:///path, with special characters percent-encoded."
            ) from None
        self._address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._class: type[AbstractConnection] = options.pop("connection_class", Connection)
        # The client must neither resend a write nor time out a read by itself.
        self._options: dict[str, Any] = options | {
            "retry": Retry(NoBackoff(), 0),
            "socket_timeout": None,
            "socket_connect_timeout": _CONNECT_TIMEOUT,
            "protocol": 2,
            "decode_responses": False,
        }

    def __str__(self) -> str:
        return self._address

    async def connect(self) -> AbstractConnection:
        connection = self._class(**self._options)
        await connection.connect()  # type: ignore[no-untyped-call]
        return connection
