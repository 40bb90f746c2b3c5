"""The routes with which an OpenAI client talks to a team as if it were a model."""

import json
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from orchestrations import AppInfo, OrchestrationResult
from runtime_core import RetinueError

from .chat_bodies import ChatBody
from .completion import Completion
from .context import Gateway, Here, Id, KeyedId, path_segment
from .continuing import serving
from .errors import Refusal, refusal
from .repeats import ChatNote
from .streams import EventStream

router = APIRouter(prefix="/v1", tags=["openai"])


def _model(app: AppInfo, name: str) -> dict[str, Any]:
    about = app.members[name].description
    return {"id": f"{app.name}.{name}", "object": "model", "created": 0, "owned_by": app.name, "description": about}


async def _find(gateway: Gateway, model: str) -> tuple[AppInfo, str]:
    known = {f"{app.name}.{name}": (app, name) for app in await gateway.client.apps() for name in app.orchestrations}
    found = [known[model]] if model in known else [each for each in known.values() if each[1] == model]
    if len(found) != 1:
        advice = f"Choose from {', '.join(known)}." if known else "No app is registered: start a worker."
        raise Refusal(404, "model_not_found", f"There is no model {model!r}. {advice}", param="model")
    return found[0]


@router.get("/models")
async def list_models(gateway: Here) -> dict[str, Any]:
    """Every orchestration, as `app.orchestration`."""
    apps = await gateway.client.apps()
    return {"object": "list", "data": [_model(app, name) for app in apps for name in app.orchestrations]}


@router.get("/models/{model}")
async def read_model(gateway: Here, model: Id) -> dict[str, Any]:
    return _model(*await _find(gateway, model))


@router.post("/chat/completions", responses={200: {"content": {"text/event-stream": {}}}})
async def create_chat_completion(gateway: Here, request: Request, body: ChatBody, keyed_id: KeyedId) -> Response:
    """Run a team on a chat. The completion's id is the run's. A repeat goes on where its run stopped."""
    app, name = await _find(gateway, body.model)
    history, task = body.history_and_task()
    model = f"{app.name}.{name}"
    note, run_id = None, keyed_id
    if run_id is None:
        note = await ChatNote.of(gateway.runtime, request, model)
        run_id = note.run_id

    async def submit(run_id: str) -> OrchestrationResult:
        return await gateway.client.submit(model, task, run_id=run_id, history=history, metadata=body.metadata)

    with gateway.span(f"submit {model}", request.headers):
        runs = await serving(gateway.client, run_id, submit)
    completion = Completion(runs, model, note)

    response: Response
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        response = EventStream(gateway, completion.chunks(app.members[name], with_usage))
    else:
        try:
            response = JSONResponse(await gateway.attend(request.receive, completion.whole()))
        except RetinueError as error:
            # The run has had its own retries, so only an outage is worth another try.
            refused = refusal(error)
            response = refused.response({"X-Should-Retry": json.dumps(refused.status == 503)})
    response.headers["X-Run-Id"] = path_segment(runs[-1].run_id)
    return response
