"""A Chat Completions server on loopback, for the real `openai` client."""

import inspect
import json
import re

from aiohttp import web


class ModelServer:
    """`respond(body)` returns text, a list of `(tool, arguments)`, or an HTTP status. It may be async."""

    def __init__(self, respond):
        self.respond = respond
        self.requests = []

    async def __aenter__(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/v1/chat/completions", self._complete)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *exception):
        await self._runner.cleanup()

    async def _complete(self, request):
        body = await request.json()
        self.requests.append(body)
        reply = self.respond(body)
        reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, int):
            return web.json_response({"error": {"message": f"Status {reply}."}}, status=reply)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)

        async def send(choices, **more):
            chunk = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": body["model"]}
            await response.write(f"data: {json.dumps({**chunk, 'choices': choices, **more})}\n\n".encode())

        if isinstance(reply, str):
            deltas, finish = [{"content": word} for word in re.findall(r"\s*\S+", reply)], "stop"
        else:
            deltas, finish = [_call(len(body["messages"]), *each) for each in enumerate(reply)], "tool_calls"
        for delta in deltas:
            await send([{"index": 0, "delta": delta, "finish_reason": None}])
        await send([{"index": 0, "delta": {}, "finish_reason": finish}])
        await send([], usage={"prompt_tokens": 10, "completion_tokens": len(deltas), "total_tokens": 10 + len(deltas)})
        await response.write(b"data: [DONE]\n\n")
        return response


def _call(position, index, call):
    function = {"name": call[0], "arguments": json.dumps(call[1])}
    return {
        "tool_calls": [{"index": index, "id": f"call{position:03}{index:02}", "type": "function", "function": function}]
    }
