"""A server's errors, sorted by what can be done about them, and cleared of secrets."""

import json
import math
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from .._errors import ContextOverflow, ModelError, ModelRefused
from .._secrets import masked

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum (context|model) length|exceeds? the context (window|length)"
    r"|prompt is too long|input token count.{0,40}exceeds|too large for model|request_too_large"
    r"|context length is only|input tokens exceed the configured limit|prompt too long",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r'(?:context length is (?:only )?|configured limit of |"n_ctx": |tokens allowed \(|for model with )(\d+)'
)
_FILTERED = re.compile(r"content_filter|content_policy_violation|ResponsibleAIPolicyViolation|Content Exists Risk")
_NO_CREDIT = re.compile(r"insufficient_quota|billing_hard_limit")
_OVER_LIMIT = re.compile(r"Request too large for")  # a 429 for a request that no minute's allowance can hold
_STREAM_STATUS = {"rate_limit_exceeded": 429, "invalid_request_error": 400, "invalid_prompt": 400}
_ADVICE = {
    401: "check the API key.",
    403: "check that the key may use this model.",
    404: "check the model's name, and that base_url ends as the server expects, usually in /v1.",
}


def as_text(body: Any) -> str:
    return body if isinstance(body, str) else json.dumps(body, default=str)


def stated_window(body: Any) -> int | None:
    found = _WINDOW.search(as_text(body))
    return int(found[1]) if found else None


def scrubbed(text: str, secrets: Iterable[str]) -> str:
    return " ".join(masked(text, secrets).split())[:500]


def failure(
    model: str, status: int | None, body: Any, headers: Mapping[str, str], secrets: Iterable[str]
) -> ModelError:
    """`status` is None for an error in the middle of a stream."""
    whole, said = as_text(body), scrubbed(_message(body), secrets).rstrip(".")
    code = status or _status_in(body)
    if code == 413 or _OVERFLOW.search(whole) or _OVER_LIMIT.search(whole):
        return ContextOverflow(f"The request is too long for {model}: {said}.", status=status)
    if _FILTERED.search(whole):
        return ModelRefused(f"The content filter of {model} refused the request: {said}.", status=status)
    # Servers quote the key that they refuse, in part or in forms that no pattern would catch.
    detail = f" ({said})" if said and code != 401 else ""
    what = f"answered {status}" if status else "failed in mid-reply"
    return ModelError(
        f"{model} {what}{detail}" + (f": {_ADVICE[code]}" if code in _ADVICE else "."),
        retryable=(code in (408, 409, 429) or code >= 500) and not _NO_CREDIT.search(whole),
        retry_after=_retry_after(headers, whole),
        status=429 if code == 429 else status,
    )


def _message(body: Any) -> str:
    if isinstance(body, list) and body:
        return _message(body[0])
    if isinstance(body, dict) and (inner := body.get("error") or body.get("message") or body.get("detail")):
        return _message(inner)
    return as_text(body) if body else ""


def _status_in(body: Any) -> int:
    for code in (body.get("code"), body.get("type")) if isinstance(body, dict) else ():
        if re.fullmatch(r"[45]\d\d", str(code)):
            return int(str(code))
        if str(code) in _STREAM_STATUS:
            return _STREAM_STATUS[str(code)]
    return 500


def _retry_after(headers: Mapping[str, str], body: str) -> float | None:
    seconds = math.nan
    with suppress(ValueError):
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif value := headers.get("retry-after"):
            seconds = parsedate_to_datetime(value).timestamp() - time.time() if ":" in value else float(value)
        elif found := re.search(r'"retryDelay": "([\d.]+)s"', body):  # Gemini's way
            seconds = float(found[1])
    return max(0.0, seconds) if math.isfinite(seconds) else None
