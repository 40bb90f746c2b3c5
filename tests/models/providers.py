"""Loopback servers that enforce the rules of real providers, and stream in their manner."""

import asyncio
import json
import re
from dataclasses import dataclass, field
from itertools import pairwise

from aiohttp import web

from orchestrations import OpenAIModel

HANG_UP = object()
USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 40}}


@dataclass
class Status:
    code: int
    body: object = field(default_factory=lambda: {"error": {"message": "No."}})
    headers: dict = field(default_factory=dict)


class Refused(Exception):
    pass


class Raw(list):
    """Chunks as they are to be sent. "reset" drops the connection, and "stall" sends comments for ever."""


def require(condition, message, code=400, **more):
    if not condition:
        raise Refused(Status(code, {"error": {"message": message, **more}}))


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def call_chunk(name=None, arguments="", **more):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **more}])


def check_strict(schema):
    require("default" not in schema and "oneOf" not in schema, "Invalid schema: keyword not permitted.")
    require("$ref" not in schema or len(schema) == 1, "Invalid schema: $ref cannot have keywords.")
    if schema.get("type") == "object":
        require(schema.get("additionalProperties") is False, "Invalid schema: additionalProperties must be false.")
        require(set(schema["required"]) == set(schema["properties"]), "Invalid schema: every key is required.")
    parts = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    for part in parts + ([schema["items"]] if "items" in schema else []):
        check_strict(part)


def check_arrays(schema):
    if isinstance(schema, dict):
        require(schema.get("type") != "array" or "items" in schema, "Invalid schema: array schema missing items.")
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        check_arrays(part)


class Provider:
    """OpenAI's Chat Completions. A reply is text, a list of `(tool, arguments)`, a `Status`, `Raw`, or a function."""

    api, path = "chat", "/v1/chat/completions"
    fields = frozenset({"role", "content", "tool_calls", "tool_call_id"})

    def __init__(self, *script, default=None, window=None, port=0):
        self.script, self.default, self.window, self.port = list(script), default, window, port
        self.requests, self.headers, self.times, self.refusals = [], [], [], []
        self.stalled, self.hung_up = asyncio.Event(), asyncio.Event()
        self.issued = set()

    async def __aenter__(self):
        app = web.Application()
        for path in self.paths():
            app.router.add_post(path, self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=2048).start()
        self.root = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"{self.root}/v1"
        return self

    async def __aexit__(self, *exception):
        await self._runner.cleanup()

    def paths(self):
        return [self.path]

    def model(self, name="m", **options):
        return OpenAIModel(name, base_url=self.url, api=self.api, **options)

    async def _handle(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        self.times.append(asyncio.get_running_loop().time())
        try:
            self.check(body)
            reply = self.script.pop(0) if self.script else self.default
        except Refused as refused:
            reply = refused.args[0]
            self.refusals.append(reply.body)
        reply = await reply(body) if callable(reply) else reply
        if reply is HANG_UP:
            request.transport.close()
            return web.Response()
        if isinstance(reply, Status):
            return web.json_response(reply.body, status=reply.code, headers=reply.headers)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for each in reply if isinstance(reply, Raw) else self.stream(body, reply):
            if each == "reset":
                request.transport.close()
                break
            if each == "stall":
                await self._stall(response)
            await response.write(f"data: {each if isinstance(each, str) else json.dumps(each)}\n\n".encode())
        return response

    async def _stall(self, response):
        self.stalled.set()
        try:
            while True:
                await response.write(b": keep-alive\n\n")
                await asyncio.sleep(0.05)
        finally:
            self.hung_up.set()

    def check(self, body):
        require(body.get("tools") != [], "[] is too short - 'tools'")
        require("tools" in body or "tool_choice" not in body, "'tool_choice' is only allowed with 'tools'.")
        check_arrays(body.get("tools"))
        size = len(json.dumps(body["messages"])) // 3
        if self.window and size > self.window:
            self.overflow(size)
        waiting = []
        for message in body["messages"]:
            require(message.keys() <= self.fields, f"Unknown fields {message.keys() - self.fields}.")
            if message["role"] == "tool":
                require(message["tool_call_id"] in waiting, "A 'tool' message must answer a call.")
                waiting.remove(message["tool_call_id"])
                continue
            require(not waiting, "Each call must be followed by its result.")
            require(message["content"] or message.get("tool_calls"), "A message needs content or tool_calls.")
            waiting = [call["id"] for call in message.get("tool_calls", ())]
            require(len(set(waiting)) == len(waiting), "Duplicate call ids.")
        require(not waiting, "Each call must be followed by its result.")
        if (schema := body.get("response_format", {}).get("json_schema")) and schema["strict"]:
            check_strict(schema["schema"])
        self.rules(body, body["messages"], [call for m in body["messages"] for call in m.get("tool_calls", ())])

    def rules(self, body, messages, calls):
        require(all(len(call["id"]) <= 40 for call in calls), "A call id is too long.")
        require(all("extra_content" not in call for call in calls), "Unknown parameter 'extra_content'.")

    def overflow(self, size):
        message = f"This model's maximum context length is {self.window} tokens. Your messages resulted in {size}."
        require(False, message, param="messages", type="invalid_request_error")

    def new_id(self, pattern="call_{:024}"):
        self.issued.add(id := pattern.format(len(self.issued)))
        return id

    def stream(self, body, reply):
        if isinstance(reply, str):
            yield from (chunk(content=word) for word in re.findall(r"\s*\S+", reply))
            yield chunk("stop")
        else:
            yield from self.calls(body, [(name, json.dumps(arguments)) for name, arguments in reply])
        if "stream_options" in body:
            yield {"choices": [], "usage": USAGE}
        yield "[DONE]"

    def calls(self, body, calls):
        yield from (call_chunk(name, index=index, id=self.new_id()) for index, (name, _) in enumerate(calls))
        for half in (slice(4), slice(4, None)):
            yield from (call_chunk(None, text[half], index=index) for index, (_, text) in enumerate(calls))
        yield chunk("tool_calls")


class Azure(Provider):
    path = "/openai/deployments/m/chat/completions"

    def model(self, name="m", **options):
        from openai import AsyncAzureOpenAI

        self.client = AsyncAzureOpenAI(azure_endpoint=self.root, api_key="azure-secret", api_version="2024-10-21")
        return OpenAIModel(name, client=self.client, **options)

    async def __aexit__(self, *exception):
        await self.client.close()
        await super().__aexit__()

    def rules(self, body, messages, calls):
        require(self.headers[-1].get("api-key") == "azure-secret", "Access denied.", 401)

    def overflow(self, size):
        require(False, f"Input tokens exceed the configured limit of {self.window} tokens. You sent {size} tokens.")

    def stream(self, body, reply):
        yield {"choices": [], "prompt_filter_results": [{"prompt_index": 0}]}
        yield {"choices": [{"index": 0, "finish_reason": None, "content_filter_results": {}}]}
        yield from super().stream(body, reply)


class Vllm(Provider):
    """With a chat template that wants strict alternation."""

    def rules(self, body, messages, calls):
        roles = [m["role"] for m in messages if m["role"] != "tool" and not m.get("tool_calls")]
        roles = roles[roles[0] == "system" :]
        require(all(role == ("user", "assistant")[i % 2] for i, role in enumerate(roles)), "Roles must alternate.")
        for call in calls:
            try:
                json.loads(call["function"]["arguments"])
            except ValueError as error:
                require(False, str(error))

    def overflow(self, size):
        require(False, f"You passed {size} input tokens. However, the model's context length is only {self.window}.")

    def calls(self, body, calls):
        if "response_format" in body:  # its grammar leaves no way to call a tool
            yield chunk("stop", content="{}")
        else:
            yield from super().calls(body, calls)


class Gemma(Vllm):
    def rules(self, body, messages, calls):
        require(messages[0]["role"] != "system", "System role not supported")
        super().rules(body, messages, calls)


class Ollama(Provider):
    def calls(self, body, calls):
        yield from (call_chunk(name, text, index=0, id=self.new_id("call_{}")) for name, text in calls)
        yield chunk("stop")


class LlamaCpp(Vllm):
    def rules(self, body, messages, calls):
        require(messages[-1]["role"] != "assistant", "It would go on with that message.")
        for pattern in re.findall(r'"pattern": "(.*?)"', json.dumps([body.get("tools"), body.get("response_format")])):
            refusal = "JSON schema conversion failed:\nPattern must start with '^' and end with '$'"
            require(pattern.startswith("^") and pattern.endswith("$"), refusal)
        super().rules(body, messages, calls)

    def overflow(self, size):
        more = {"type": "exceed_context_size_error", "n_prompt_tokens": size, "n_ctx": self.window}
        require(False, "the request exceeds the available context size", **more)


class Gemini(Provider):
    def rules(self, body, messages, calls):
        for first in (message["tool_calls"][0] for message in messages if "tool_calls" in message):
            signature = first.get("extra_content", {}).get("google", {}).get("thought_signature")
            if signature not in {*self.issued, "skip_thought_signature_validator"}:
                error = {"code": 400, "message": "Function call is missing a thought_signature in functionCall parts."}
                raise Refused(Status(400, [{"error": error}]))

    def overflow(self, size):
        message = f"The input token count ({size}) exceeds the maximum number of tokens allowed ({self.window})."
        raise Refused(Status(400, [{"error": {"code": 400, "message": message}}]))

    def calls(self, body, calls):
        signed = {"extra_content": {"google": {"thought_signature": self.new_id("signature/{}==")}}}
        for position, (name, text) in enumerate(calls):
            yield call_chunk(name, text, id="", **({} if position else signed))
        yield chunk("stop")


class DeepSeek(Provider):
    fields = Provider.fields | {"reasoning_content"}

    def rules(self, body, messages, calls):
        form = body.get("response_format", {}).get("type")
        require(form != "json_schema", "This response_format type is unavailable now")
        for message in (message for message in messages if "tool_calls" in message):
            require("reasoning_content" in message, "The `reasoning_content` in the thinking mode must be passed back.")

    def stream(self, body, reply):
        yield chunk(content=None, reasoning_content="Let me ")
        yield chunk(content=None, reasoning_content="ponder.")
        yield from super().stream(body, reply)


class Mistral(Provider):
    def rules(self, body, messages, calls):
        if "stream_options" in body:
            detail = [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]
            raise Refused(Status(422, {"object": "error", "message": {"detail": detail}}))
        require(all(re.fullmatch(r"[A-Za-z0-9]{9}", call["id"]) for call in calls), "A call id has 9 characters.")
        roles = [message["role"] for message in messages]
        require(("tool", "user") not in pairwise(roles), "Unexpected role 'user' after role 'tool'")
        require(roles[-1] in ("user", "tool"), "Expected last role User or Tool")

    def overflow(self, size):
        require(False, f"Prompt contains {size} tokens, too large for model with {self.window} maximum context length")

    def calls(self, body, calls):
        parts = [{"id": self.new_id("m{:08}"), "function": {"name": n, "arguments": text}} for n, text in calls]
        yield chunk("tool_calls", content="", tool_calls=parts) | {"usage": USAGE}


class OpenRouter(Provider):
    """In front of Claude, which checks the signature of each block of thinking against its whole text."""

    fields = Provider.fields | {"reasoning", "reasoning_details"}
    whole = (
        {"type": "reasoning.text", "text": "Let me 😀 ponder.", "signature": "one", "format": "claude", "index": 0},
        {"type": "reasoning.encrypted", "data": "sealed", "index": 1},
        {"type": "reasoning.text", "text": "Again.", "signature": "two", "format": "claude", "index": 2},
    )

    def rules(self, body, messages, calls):
        for message in messages:
            if "reasoning_details" in message and message["reasoning_details"] != list(self.whole):
                raw = json.dumps({"type": "error", "error": {"message": "Invalid `signature` in `thinking` block"}})
                require(False, "Provider returned error", metadata={"raw": raw})

    def stream(self, body, reply):
        first, sealed, last = self.whole
        for text in ("Let me \ud83d", "\ude00 ponder."):
            yield chunk(reasoning=text, reasoning_details=[first | {"text": text, "signature": ""}])
        yield chunk(reasoning_details=[{"type": "reasoning.text", "signature": "one", "index": 0}])
        yield chunk(reasoning_details=[sealed, last])
        yield from super().stream(body, reply)


class LiteLlm(Provider):
    """In front of Claude, which wants the thinking that led to a call back with it."""

    fields = Provider.fields | {"reasoning_content", "thinking_blocks"}
    whole = (
        {"type": "thinking", "thinking": "Let me ponder.", "signature": "one"},
        {"type": "thinking", "thinking": "Again.", "signature": "two"},
        {"type": "redacted_thinking", "data": "sealed"},
    )

    def rules(self, body, messages, calls):
        for message in messages:
            if any(call["id"] in self.issued for call in message.get("tool_calls", ())):
                require(message.get("thinking_blocks") == list(self.whole), "Expected `thinking`, but found `tool_use`")

    def overflow(self, size):
        require(False, f"input length and `max_tokens` exceed context limit: {size} + 10 > {self.window}")

    def stream(self, body, reply):
        for index, (texts, signature) in enumerate([(["Let me ", "ponder."], "one"), (["Again."], "two")]):
            block = {"type": "thinking", "index": index}
            yield from (chunk(reasoning_content=text, thinking_blocks=[block | {"thinking": text}]) for text in texts)
            yield chunk(reasoning_content="", thinking_blocks=[block | {"thinking": "", "signature": signature}])
        yield chunk(thinking_blocks=[self.whole[-1]])
        yield from super().stream(body, reply)


class Responses(Provider):
    api, path = "responses", "/v1/responses"

    def check(self, body):
        items = body["input"]
        check_arrays(body.get("tools"))
        require(body["store"] is False, "This organisation keeps no data.")
        calls, results = ([i["call_id"] for i in items if i["type"] == f"function_call{s}"] for s in ("", "_output"))
        require(calls == results, "No tool output found for a function call.")
        reasoning = {item["encrypted_content"] for item in items if item["type"] == "reasoning"}
        require(reasoning <= self.issued, "The encrypted content could not be verified.")
        functions = [tool for tool in body.get("tools", ()) if tool["type"] == "function"]
        require(all("name" in tool for tool in functions), "Missing required parameter: 'tools[0].name'.")
        if (form := body.get("text", {}).get("format", {})).get("strict"):
            check_strict(form["schema"])

    def stream(self, body, reply):
        output = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": self.new_id("sealed{}")}]
        yield {"type": "response.created", "response": {"status": "in_progress"}}
        if isinstance(reply, str):
            yield from ({"type": "response.output_text.delta", "delta": word} for word in re.findall(r"\s*\S+", reply))
            output.append({"type": "message", "content": [{"type": "output_text", "text": reply}]})
        else:
            for name, arguments in reply:
                call = {"call_id": self.new_id(), "name": name, "arguments": json.dumps(arguments)}
                output.append({"type": "function_call", **call})
        usage = {"input_tokens": 100, "output_tokens": 20, "input_tokens_details": {"cached_tokens": 40}}
        yield {"type": "response.completed", "response": {"status": "completed", "output": output, "usage": usage}}


class Gpt56(Provider):
    """Takes tools on Chat Completions only without reasoning. Behind a gateway that has no other API."""

    def rules(self, body, messages, calls):
        require(
            "tools" not in body or body.get("reasoning_effort") == "none",
            "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
        )


class Gpt56WithResponses(Gpt56):
    def paths(self):
        return [self.path, Responses.path]

    def check(self, body):
        return Responses.check(self, body) if "input" in body else super().check(body)

    def stream(self, body, reply):
        return Responses.stream(self, body, reply) if "input" in body else super().stream(body, reply)


ALL = [Provider, Responses, Azure, Vllm, Gemma, Ollama, LlamaCpp, Gemini, DeepSeek, Mistral, OpenRouter, LiteLlm]
