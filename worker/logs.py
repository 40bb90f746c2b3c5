"""The log of a long-running process."""

import json
import logging
import os
import re
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from urllib.parse import unquote

from .settings import Settings
from .terminal import printable

log_fields: ContextVar[Mapping[str, str] | None] = ContextVar("retinue_log_fields", default=None)

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^:/@]*:(.+)@|password=([^&]+)")
_SHORTEST_SECRET = 8  # masking a shorter one would mangle ordinary words


class _TextFormatter(logging.Formatter):
    """Libraries' and tools' errors quote what they were given, so known secrets are masked."""

    def __init__(self, secrets: list[str]) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self._secrets = secrets

    def format(self, record: logging.LogRecord) -> str:
        # Indented, so that no text of a user's can pass for a record of its own.
        return printable(self._masked(super().format(record))).replace("\n", "\n  ")

    def _masked(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text


class _JsonFormatter(_TextFormatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self._masked(record.getMessage()),
            "pid": record.process,
            **(log_fields.get() or {}),
        }
        if record.exc_info:
            entry["exception"] = self._masked(self.formatException(record.exc_info))
        return json.dumps(entry)


def configure_logs(settings: Settings) -> None:
    formatter = _JsonFormatter if settings.log_format == "json" else _TextFormatter
    handler = logging.StreamHandler()
    handler.setFormatter(formatter(_secrets(settings)))
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("retinue").setLevel(level)
    logging.captureWarnings(True)


def _secrets(settings: Settings) -> list[str]:
    found = {value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    if settings.redis_url:
        for match in _URL_PASSWORD.finditer(settings.redis_url.get_secret_value()):
            password = match[1] or match[2]
            found |= {password, unquote(password)}
    return sorted((secret for secret in found if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True)
