"""Any server that speaks OpenAI's API. The SDK is slow to import, so that waits until a model is prepared."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

from runtime_core import ConfigurationError

from .._errors import ContextOverflow, ModelError, ModelRefused
from .._messages import Usage
from .chat_completions import ChatCompletion
from .conversation import normalised
from .dialect import Dialect
from .failures import as_text, failure, scrubbed, stated_window
from .limits import RateLimit
from .prices import Prices, priced
from .protocol import DEFAULT_RETRIES, ModelRequest, ModelResponse, at_least
from .reply import ErrorInReply, IncomingReply
from .responses import Response
from .servers import server_at
from .settings import checked, fits_format, merged
from .text import message_tokens, request_tokens
from .tool_choice import choice_for

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_APIS: dict[str, type[IncomingReply]] = {"chat": ChatCompletion, "responses": Response}
_OPENAI = "https://api.openai.com/v1"
_BROKEN_OFF = {"error", "abort", "insufficient_system_resource"}
_FILTERS = {"content_filter", "safety", "recitation", "blocklist", "prohibited_content", "spii"}
_CONNECT_TIMEOUT = 20.0
_PROMPT_SHARE = 0.75


class OpenAIModel:
    """A model on OpenAI, Azure OpenAI or any compatible server.

    Args:
        base_url: Defaults to `OPENAI_BASE_URL`, then to OpenAI.
        api_key: Defaults to `OPENAI_API_KEY`. Only OpenAI itself needs one.
        client: Your own `AsyncOpenAI` or `AsyncAzureOpenAI`, in place of those two. You close it.
        settings: Fields for the body of each request, standard or not: `{"temperature": 0, "top_k": 20}`.
            One that contradicts an agent's tool loop is adapted or refused.
        timeout: For how many seconds the server may send nothing of its reply.
        retries: How often a call is made again after an error that may pass.
        context_tokens: The most that a prompt may hold. Without it, the server's first overflow error sets it.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: "AsyncOpenAI | None" = None,
        api: Literal["chat", "responses"] = "chat",
        settings: Mapping[str, Any] | None = None,
        stream: bool = True,
        timeout: float = 300.0,
        retries: int = DEFAULT_RETRIES,
        rate_limit: RateLimit | None = None,
        prices: Prices | None = None,
        context_tokens: int | None = None,
    ) -> None:
        if not isinstance(model, str) or not model:
            raise ConfigurationError("OpenAIModel needs the name of a model, such as 'gpt-4.1-mini'.")
        if api not in _APIS:
            raise ConfigurationError(f"api is 'chat' or 'responses', not {api!r}.")
        if client is not None and (base_url or api_key):
            raise ConfigurationError(f"The model {model!r} has a client: set base_url and api_key on that.")
        self._settings = checked(settings, api)
        if not (isinstance(rate_limit, RateLimit | None) and isinstance(prices, Prices | None)):
            raise ConfigurationError("rate_limit takes a RateLimit(...), and prices takes Prices(...).")
        at_least(0.001, timeout=timeout)
        at_least(0, retries=retries)
        at_least(1, context_tokens=context_tokens)
        self.model = model
        self.retries = retries
        self.rate_limit = rate_limit
        self.prices = prices
        self.context_tokens = context_tokens
        self._base_url = base_url
        self._api_key = api_key
        self._given = client
        self._api = _APIS[api]
        self._stream = stream
        self._timeout = timeout
        self._dialect = Dialect()
        self._origin = ""
        self._made: tuple[object, AsyncOpenAI] | None = None

    def __repr__(self) -> str:
        return f"OpenAIModel({self.model!r})"

    def prepare(self) -> None:
        """Check the settings and load the SDK, so that no turn has to."""
        if self._origin:
            return
        url = self._resolve() if self._given is None else str(getattr(self._given, "base_url", ""))
        from openai import AsyncAzureOpenAI, AsyncOpenAI

        from .connections import certificates

        if self._given is None:
            certificates()
        elif not isinstance(self._given, AsyncOpenAI):
            raise ConfigurationError(f"client is an AsyncOpenAI or AsyncAzureOpenAI, not {type(self._given).__name__}.")
        parts = urlsplit(url)
        try:
            self._server = server_at(url, azure=isinstance(self._given, AsyncAzureOpenAI))
        except ValueError:
            raise ConfigurationError(f"The base URL of the model {self.model!r} has no valid port.") from None
        self._address = parts.netloc.rpartition("@")[2]
        place = f"{self._address}{parts.path.rstrip('/')}{self._api.path}"
        self._origin = f"{self.model}@{blake2b(place.encode(), digest_size=4).hexdigest()}"

    def _resolve(self) -> str:
        url = (self._base_url or os.environ.get("OPENAI_BASE_URL") or _OPENAI).strip()
        key = (self._api_key or os.environ.get("OPENAI_API_KEY") or "").strip()
        if not url.lower().startswith(("http://", "https://")):
            raise ConfigurationError(f"The base URL of the model {self.model!r} must start with http:// or https://.")
        if "@" in urlsplit(url).netloc:
            raise ConfigurationError(f"The base URL of the model {self.model!r} has a password: pass your own client=.")
        if not key and url.rstrip("/") == _OPENAI:
            raise ConfigurationError(f"The model {self.model!r} has no API key: set OPENAI_API_KEY, or pass api_key=.")
        if not (key.isascii() and key.isprintable()):
            raise ConfigurationError(f"The API key of the model {self.model!r} has a stray character: copy it again.")
        self._base_url, self._api_key = url, key or "none"
        return url

    async def _client(self) -> "AsyncOpenAI":
        if self._given is not None:
            return self._given
        from openai import AsyncOpenAI, Timeout

        from .connections import pool

        http = await pool()
        if self._made is None or self._made[0] is not http:
            timeout = Timeout(None, connect=_CONNECT_TIMEOUT)
            client = AsyncOpenAI(base_url=self._base_url, api_key=self._api_key, http_client=http, timeout=timeout)
            self._made = http, client
        return self._made[1]

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelResponse:
        self.prepare()
        if not (form := self._held_format(request)):
            return await self._ask(request, on_text)
        heard: list[str] = []
        first = await self._ask(request, heard.append)
        if first.message.tool_calls or fits_format(first.message.content, form):
            on_text("".join(heard))
            return first
        second = await self._ask(replace(request, tools=()), on_text)
        return second.model_copy(update={"usage": first.usage + second.usage})

    def _held_format(self, request: ModelRequest) -> dict[str, Any] | None:
        """The settings' `response_format`, if it must wait for the answer: a server's grammar would bar the tools."""
        form = self._settings.get("response_format")
        if not request.tools or request.output_type or self._server.is_openai:
            return None
        return form if isinstance(form, dict) and form.get("type") in ("json_object", "json_schema") else None

    async def _ask(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelResponse:
        from openai import APIConnectionError, APIError, APIStatusError

        from .connections import BROKEN

        client, dialect = await self._client(), self._dialect
        body = self._body(request, dialect)
        while True:  # each round gives up one more feature, and a dialect has few
            reply = self._api(on_text)
            try:
                await self._exchange(client, body, reply)
            except APIStatusError as refused:
                error = self._failure(client, refused.status_code, refused.body, refused.response.headers)
                fixable = type(error) is ModelError and refused.status_code in (400, 422, 500, 501)
                simpler = dialect.after(as_text(refused.body), request) if fixable else None
                if simpler and (changed := self._body(request, simpler)) != body:
                    dialect, body = simpler, changed
                    continue
            except TimeoutError:
                error = ModelError(f"{self.model} sent nothing for {self._timeout:g} s.", retryable=True)
            except (APIConnectionError, *BROKEN) as lost:
                cause = scrubbed(str(lost.__cause__ or "") or str(lost), _secrets(client))
                error = ModelError(f"The connection to {self.model} at {self._address} failed: {cause}", retryable=True)
            except (APIError, ErrorInReply) as reported:
                error = self._failure(client, None, reported.body, {})
            except (_Garbled, json.JSONDecodeError):
                error = ModelError(
                    f"{self.model} sent a reply that is not of this API: check base_url.", retryable=True
                )
            else:
                if dialect is not self._dialect and body != self._body(request, self._dialect):
                    self._dialect = dialect
                return self._response(request, reply)
            raise error  # out here, so that it does not hold the SDK's error, whose request has the key

    def _body(self, request: ModelRequest, dialect: Dialect) -> dict[str, Any]:
        messages = normalised(request.messages, self._origin, system_role="no_system_role" not in dialect.adjustments)
        ours = self._api.body(request, messages, dialect, self._stream)
        body = merged(ours, self._settings, own_format=bool(request.output_type or self._held_format(request)))
        if choice := choice_for(request, body.pop("tool_choice", None)):
            body["tool_choice"] = choice
        if not self._stream or "no_stream_options" in dialect.adjustments:
            body.pop("stream_options", None)
        return {"model": self.model, "stream": self._stream, **body}

    async def _exchange(self, client: "AsyncOpenAI", body: dict[str, Any], reply: IncomingReply) -> None:
        from openai import AsyncStream

        from .connections import on_live_connection

        def send() -> Awaitable[Any]:
            # `post`, not `create`, which first walks the whole conversation against its types.
            return client.post(
                reply.path,
                body=body,
                cast_to=object,
                options={"max_retries": 0, "security": {"bearer_auth": True}},
                stream=self._stream,
                stream_cls=AsyncStream[object],
            )

        now = asyncio.get_running_loop().time
        slack = self._timeout / 10  # so that the timer is moved now and then, not for each chunk
        async with asyncio.timeout(self._timeout + slack) as stall:
            answer = await on_live_connection(send)
            try:
                if not self._stream:
                    return reply.add(answer)
                async with answer:
                    moved = 0.0
                    async for chunk in answer:
                        reply.add(chunk)
                        if now() - moved > slack:
                            moved = now()
                            stall.reschedule(moved + self._timeout + slack)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise _Garbled from error

    def _failure(self, client: "AsyncOpenAI", status: int | None, body: Any, headers: Mapping[str, str]) -> ModelError:
        error = failure(self.model, status, body, headers, _secrets(client))
        if isinstance(error, ContextOverflow) and (window := stated_window(body)):
            self.context_tokens = min(self.context_tokens or window, int(window * _PROMPT_SHARE))
        return error

    def _response(self, request: ModelRequest, reply: IncomingReply) -> ModelResponse:
        if reply.refusal:
            raise ModelRefused(f"{self.model} refused: {reply.refusal}")
        reason = (reply.finish or "").lower()  # Gemini's are such as "content_filter: RECITATION"
        if reason.partition(":")[0] in _FILTERS:
            raise ModelRefused(f"The content filter of {self.model} stopped its reply.")
        if "malformed_function_call" in reason:
            raise ModelError(f"{self.model} made a tool call that its server could not read.", retryable=True)
        if not reason or reason in _BROKEN_OFF:
            unheard = self._stream and not (reason or reply.texts or reply.calls or reply.kept)
            advice = " If that lasts, check base_url, or try stream=False." if unheard else ""
            raise ModelError(f"The reply of {self.model} ended early.{advice}", retryable=True)
        message = reply.message(self._origin)
        # An estimate where the server counts nothing, or budgets and limits would never be reached.
        usage = reply.usage or Usage(
            model_calls=1, input_tokens=request_tokens(request), output_tokens=message_tokens(message)
        )
        finish = "length" if reason == "model_length" else reason
        return ModelResponse(message=message, usage=priced(usage, self.prices), finish_reason=finish)


class _Garbled(Exception):
    """A reply is not JSON, or not in the shape of the API."""


def _secrets(client: "AsyncOpenAI") -> list[str]:
    headers = client.default_headers.items()
    named = [value for name, value in headers if any(word in name.lower() for word in ("key", "auth", "token"))]
    return [secret for secret in (client.api_key, client.base_url.password, *named) if isinstance(secret, str)]
