"""The demo's team, loaded by its processes as any user's app is.

Its model and its tool write each call to a file, which is the demo's evidence of what ran where.
"""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from orchestrations import (
    App,
    ChatAgent,
    ChatMessage,
    ModelRequest,
    ModelResponse,
    OpenAIModel,
    SequentialOrchestration,
    ToolCall,
    Usage,
)

FOLDER = Path(os.environ["_RETINUE_DEMO_FOLDER"])
MODEL = os.environ["_RETINUE_DEMO_MODEL"]

_SECONDS_A_WORD = 0.04
_SCRIPT = {
    "planner": "Three points: the library reopens, when it is open, and what is new. Check the hours before writing.",
    "writer": (
        "After a winter behind scaffolding, the harbour library is open again. Come in from Monday to Saturday, "
        "9:00 to 19:00, and find a reading room that faces the water, a children's floor twice its old size, and "
        "every book that you failed to return, forgiven."
    ),
    "editor": (
        "The harbour library is open again, Monday to Saturday, 9:00 to 19:00. Come for the reading room on the "
        "water and a children's floor twice the size. All fines are forgiven."
    ),
}

OnText = Callable[[str], None]
has_first_draft = asyncio.Event()


def note(what: str, stage: str) -> None:
    with (FOLDER / "calls").open("a") as calls:
        calls.write(f"{what}\t{stage}\t{os.getpid()}\n")


def opening_hours() -> str:
    """Look up the library's opening hours."""
    note("writer: tool opening_hours", "started")
    note("writer: tool opening_hours", "finished")
    return "Monday to Saturday, 9:00 to 19:00"


async def witnessed(
    complete: Callable[[ModelRequest, OnText], Awaitable[ModelResponse]], request: ModelRequest, on_text: OnText
) -> ModelResponse:
    def speak(text: str) -> None:
        if request.agent == "writer":
            with suppress(FileExistsError), (FOLDER / "first-draft").open("x"):
                has_first_draft.set()
        on_text(text)

    what = f"{request.agent}: model call {1 + (request.messages[-1].role == 'tool')}"
    note(what, "started")
    response = await complete(request, speak)
    if has_first_draft.is_set():
        await asyncio.Event().wait()  # in flight until this worker is killed, however fast the model is
    note(what, "finished")
    return response


class RealModel(OpenAIModel):
    async def complete(self, request: ModelRequest, on_text: OnText) -> ModelResponse:
        return await witnessed(super().complete, request, on_text)


class Script:
    async def complete(self, request: ModelRequest, on_text: OnText) -> ModelResponse:
        return await witnessed(self._recite, request, on_text)

    async def _recite(self, request: ModelRequest, on_text: OnText) -> ModelResponse:
        if request.tools and request.messages[-1].role != "tool":
            asking = ChatMessage(role="assistant", tool_calls=(ToolCall(id="call00001", name="opening_hours"),))
            return ModelResponse(message=asking, finish_reason="tool_calls")
        words = re.findall(r"\s*\S+", _SCRIPT[request.agent])
        for word in words:
            on_text(word)
            await asyncio.sleep(_SECONDS_A_WORD)
        message = ChatMessage(role="assistant", content="".join(words))
        return ModelResponse(message=message, usage=Usage(model_calls=1, output_tokens=len(words)))


model = RealModel(MODEL) if MODEL else Script()
team = [
    ChatAgent("planner", model=model, instructions="Plan an answer to the task, in at most three short points."),
    ChatAgent(
        "writer",
        model=model,
        instructions="Follow the plan, and answer the task in one paragraph.",
        tools=[] if MODEL else [opening_hours],
    ),
    ChatAgent("editor", model=model, instructions="Tighten the writer's answer. Reply with the final text only."),
]
app = App("demo", [SequentialOrchestration(team, name="write")])
