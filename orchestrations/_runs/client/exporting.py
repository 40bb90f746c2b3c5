"""A conversation as JSON data."""

from collections.abc import Sequence
from typing import Any

from runtime_core import Runtime
from runtime_core.internal import Document, log_reader

from ..._errors import NotFound
from ..stored import names
from ..stored.wire import RunInfo
from .result import OrchestrationResult
from .status import all_documents, statuses


async def export(runtime: Runtime, conversation: Document) -> dict[str, Any]:
    runs = await all_documents(runtime, names.RUN, conversation=conversation.id)
    if not runs:
        raise NotFound(f"The conversation {conversation.id!r} has just expired or been deleted.")
    # Until a run has begun, the calls that the one before it left unreported are in that one's transcript alone.
    furthest = max(reversed(runs), key=lambda run: (run.body.get("length", -1), run.id == conversation.tags["_run"]))
    transcript = await OrchestrationResult(runtime, RunInfo.model_validate(furthest.body["info"])).transcript(
        nested=True
    )
    return {
        "conversation_id": conversation.id,
        "runs": [status.model_dump(mode="json") for status in await statuses(runtime, [run.body for run in runs])],
        "transcript": [message.model_dump(mode="json", exclude={"provider_data"}) for message in transcript],
        "answers": await _answers(runtime, conversation.id, runs),
    }


async def _answers(runtime: Runtime, conversation_id: str, runs: Sequence[Document]) -> list[dict[str, Any]]:
    """Each with the request that it closed."""
    asked, found = dict[str, Any](), []
    for run in runs:
        reader = log_reader(runtime, names.scope_of(conversation_id), names.events(run.id), 0)
        while entries := await reader.read(wait=False):
            for _, event in entries:
                if event["type"] == "request" and "request" in event:
                    asked[event["request"]["id"]] = event["request"]
                elif event["type"] == "answer" and (request := asked.get(event.get("data", {}).get("request_id"))):
                    given = {"by": None, **event["data"], "text": event.get("text"), "time": event["time"]}
                    found.append({"run_id": run.id, "request": request, **given})
    return found
