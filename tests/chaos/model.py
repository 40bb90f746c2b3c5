"""The model. What it says depends only on the request, except for a stamp that is new in every answer."""

import asyncio
import json
import os
import re
import time
from hashlib import blake2b

from aiohttp import web

STAMP = re.compile(r"<[0-9a-f]{12}>")
RUN = re.compile(r"(?:run|cut|rough)-\d+")  # a conversation: ordinary, cut short, or with a tool that does harm
PAYMENT = re.compile(r'pay gave|pay with|"name": "pay"')  # its result, a note of it, or the call itself


def plain(text):
    """Without what differs from one run of a pattern to the next."""
    return RUN.sub("run", STAMP.sub("<>", text))


def answer(agent, messages, text, stamp):
    turns = text.count("has spoken")
    speaker = ["writer", "clerk"][turns % 2]
    if agent == "chair":
        return json.dumps({"reason": stamp, "terminate": turns >= 2, "next_speaker": speaker})
    if agent == "planner" and "is_request_satisfied" in text:
        ledger = {
            "is_request_satisfied": turns >= 2,
            "is_in_loop": False,
            "is_progress_being_made": True,
            "next_speaker": speaker,
            "instruction_or_question": f"Go on {stamp}",
        }
        return json.dumps({name: {"reason": "", "answer": value} for name, value in ledger.items()})
    if agent == "planner":
        return f"Planned {stamp}"
    if agent == "triage":
        return [("transfer_to_cashier", {"reason": stamp})]
    tools = {
        "clerk": ["look_up"],
        "cashier": ["look_up"] if PAYMENT.search(text) else ["look_up", "pay"],
        "killer": ["crash"],
        "blocker": ["block"],
    }.get(agent)
    if tools and messages[-1]["role"] != "tool":
        return [(tool, {"note": stamp}) for tool in tools]
    return f"{agent} has spoken {stamp}"


def stream(reply):
    if isinstance(reply, str):
        delta, finish = {"content": reply}, "stop"
    else:
        calls = [
            {
                "index": at,
                "id": f"call0000{at}",
                "type": "function",
                "function": {"name": n, "arguments": json.dumps(a)},
            }
            for at, (n, a) in enumerate(reply)
        ]
        delta, finish = {"tool_calls": calls}, "tool_calls"
    chunks = [{"choices": [{"index": 0, "delta": d, "finish_reason": f}]} for d, f in ((delta, None), ({}, finish))]
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


class Model:
    """`calls` is its own record. `traps` are called before it answers, with the caller's pid and the request.

    `allowances` says, for some conversations, how many more calls it answers before it refuses all the rest.
    """

    def __init__(self):
        self.calls = []
        self.traps = []
        self.allowances = {}

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._complete)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *exception):
        await self._runner.cleanup()

    async def pause(self, body):
        await asyncio.sleep(0.03)

    async def _complete(self, request):
        try:
            body = await request.json()
        except ConnectionError:  # its sender was killed halfway
            return web.Response(status=400)
        agent, messages = body["model"], body["messages"]
        said = [[m["role"], m.get("content"), [c["function"] for c in m.get("tool_calls", ())]] for m in messages]
        text, stamp = json.dumps(said), f"<{os.urandom(6).hex()}>"
        step = blake2b(plain(agent + text).encode(), digest_size=8).hexdigest()
        call = {"run": RUN.search(text)[0], "step": step, "stamp": stamp, "input": "".join(STAMP.findall(text))}
        _, version, pid = request.headers["Authorization"].split("-")
        call |= {"version": version, "time": time.time()}
        self.calls.append(call)
        if call["run"] in self.allowances:
            self.allowances[call["run"]] -= 1
            if self.allowances[call["run"]] < 0:
                call["stamp"] = None
                await self.pause(body)
                return web.json_response({"error": {"message": "This call is refused."}}, status=403)
        for trap in list(self.traps):
            trap(int(pid), body, call)
        await self.pause(body)
        return web.Response(text=stream(answer(agent, messages, text, stamp)), content_type="text/event-stream")
