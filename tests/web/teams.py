"""Teams and models for the gateway's tests."""

import asyncio
import json

from orchestrations import ChatAgent, ChatMessage, HandoffOrchestration, ModelResponse, SequentialOrchestration, tool
from orchestrations.testing import ScriptedModel, call


class PacedModel:
    """Each call follows one script: text is streamed, an `asyncio.Event` awaited, and an exception raised."""

    def __init__(self, *scripts):
        self._scripts = list(scripts)

    async def complete(self, request, on_text):
        text = ""
        for part in self._scripts.pop(0):
            if isinstance(part, Exception):
                raise part
            if isinstance(part, asyncio.Event):
                await part.wait()
            else:
                text += part
                on_text(part)
        return ModelResponse(message=ChatMessage(role="assistant", content=text))


def solo(model=None, name="solo"):
    return SequentialOrchestration([ChatAgent("writer", model=model or ScriptedModel(default="Done."))], name=name)


def desk(paid):
    """Hands over to `refunds`, whose tool needs approval and adds the order to `paid`."""

    @tool(requires_approval=True)
    def refund(order_id: str) -> str:
        """Refund an order."""
        paid.append(order_id)
        return "Paid."

    def refunder(request):
        return "Refund handled." if request.messages[-1].role == "tool" else call("refund", order_id="17")

    triage = ChatAgent("triage", model=ScriptedModel(default=call("transfer_to_refunds")))
    refunds = ChatAgent("refunds", model=ScriptedModel(default=refunder), tools=[refund])
    return HandoffOrchestration([triage, refunds], name="support")


async def sent_events(response):
    async for line in response.aiter_lines():
        if line.startswith("data: "):
            yield json.loads(line.removeprefix("data: "))


async def first_request(http, path):
    async with http.stream("GET", f"{path}/events") as response:
        async for event in sent_events(response):
            if event["request"]:
                return event["request"]
    raise AssertionError("The run ended without a request.")


def problem(response):
    error = response.json()["error"]
    assert set(error) == {"code", "message", "type", "param"}
    return response.status_code, error["code"]
