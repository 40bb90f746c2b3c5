"""The routes with which an OpenAI client talks to a team as if it were a model."""

import json
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from orchestrations import NotFound, OrchestrationResult
from runtime_core import RetinueError

from .callers import Caller
from .catalog import Team, find_team, teams
from .chat_bodies import ChatBody
from .completion import Completion
from .context import Gateway, Here, Id, Key, Who, path_segment
from .continuing import serving
from .errors import Refusal, refusal
from .permissions import open_to
from .repeats import ChatNote
from .streams import EventStream

router = APIRouter(prefix="/v1", tags=["openai"])


def _model(team: Team) -> dict[str, Any]:
    about = team.info.description
    return {"id": team.name, "object": "model", "created": 0, "owned_by": team.app.name, "description": about}


async def _find(gateway: Gateway, caller: Caller, model: str) -> Team:
    try:
        return await find_team(gateway.client, caller, model, called="model")
    except NotFound as error:
        raise Refusal(404, "model_not_found", str(error), param="model") from None


@router.get("/models")
@open_to("read", "submit")
async def list_models(gateway: Here, caller: Who) -> dict[str, Any]:
    """Every orchestration, as `app.orchestration`."""
    return {"object": "list", "data": [_model(team) for team in await teams(gateway.client, caller)]}


@router.get("/models/{model}")
@open_to("read", "submit")
async def read_model(gateway: Here, caller: Who, model: Id) -> dict[str, Any]:
    return _model(await _find(gateway, caller, model))


@router.post("/responses", include_in_schema=False)
@open_to("read", "submit")
async def no_responses() -> None:
    """Several clients call this by default, and a bare 404 would not tell their users what to change."""
    advice = (
        "Retinue serves Chat Completions, not the Responses API: use /v1/chat/completions. "
        "In the AI SDK, write openai.chat(model) in place of openai(model), or use @ai-sdk/openai-compatible."
    )
    raise Refusal(404, "not_found", advice)


@router.post("/chat/completions", responses={200: {"content": {"text/event-stream": {}}}})
@open_to("submit")
async def create_chat_completion(
    gateway: Here, caller: Who, request: Request, body: ChatBody, key: Key = None
) -> Response:
    """Run a team on a chat. The completion's id is the run's. A repeat goes on where its run stopped."""
    if not caller.may("read"):
        raise Refusal(403, "forbidden", "A chat gives its run's result, so it needs a token that allows 'read' too.")
    caller.require_more_than_a_conversation("chat, since each completion begins a new one")
    team = await _find(gateway, caller, body.model)
    history, task = body.history_and_task()
    caller.check_messages([*history, *task], "messages")
    options = caller.settle(metadata=body.metadata, tenant=None, tags=None, priority=None, budget=None)
    model = team.name
    note, run_id = None, await caller.new_run_id(None, key, None)
    if run_id is None:
        note = await ChatNote.of(gateway.runtime, request, model, caller.grant)
        run_id = note.run_id

    async def submit(run_id: str) -> OrchestrationResult:
        return await gateway.client.submit(model, task, run_id=run_id, history=history, **options)

    with gateway.span(f"submit {model}", request.headers):
        runs = await serving(gateway.client, run_id, submit)
    completion = await Completion.of(runs, model, note)

    response: Response
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        response = EventStream(gateway, completion.chunks(team.info, with_usage))
    else:
        try:
            response = JSONResponse(await gateway.attend(request.receive, completion.whole()))
        except RetinueError as error:
            # The run has had its own retries, so only an outage is worth another try.
            refused = refusal(error)
            response = refused.response({"X-Should-Retry": json.dumps(refused.status == 503)})
    response.headers["X-Run-Id"] = path_segment(runs[-1].run_id)
    return response
