"""The routes with which an OpenAI client talks to a team as if it were a model."""

import json
import time
from collections.abc import AsyncGenerator
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from orchestrations import AppInfo, MemberInfo, OrchestrationResult
from runtime_core import RetinueError

from .bodies import as_text
from .chat_bodies import ChatBody, usage_body
from .context import Gateway, Here, Id, KeyedId
from .errors import Refusal, refusal
from .narration import Delta, Narration
from .streams import EventStream, frame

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
    """Run a team on a chat. The completion's id is the run's."""
    app, name = await _find(gateway, body.model)
    history, task = body.history_and_task()
    model = f"{app.name}.{name}"
    with gateway.span(f"submit {model}", request.headers):
        run = await gateway.client.submit(model, task, run_id=keyed_id, history=history, metadata=body.metadata)
    completion = _Completion(run, model)

    async def abandoned() -> None:
        # With a key, the client can come back for the answer. Without, nobody ever will.
        if not keyed_id:
            await run.cancel()

    response: Response
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        response = EventStream(gateway, completion.chunks(app.members[name], with_usage), abandoned)
    else:
        try:
            response = JSONResponse(await gateway.attend(request.receive, completion.whole()))
        except ClientDisconnect:
            await abandoned()
            raise
        except RetinueError as error:
            # OpenAI's clients would send it again, and so run the team's tools again.
            refused = refusal(error)
            response = refused.response({"X-Should-Retry": json.dumps(bool(keyed_id) and refused.status == 503)})
    response.headers["X-Run-Id"] = quote(run.run_id, safe="")
    return response


class _Completion:
    def __init__(self, run: OrchestrationResult, model: str) -> None:
        self._run = run
        self._head = {"id": run.run_id, "created": int(time.time()), "model": model}

    async def whole(self) -> dict[str, Any]:
        question = None
        async for event in self._run.events():
            if event.request and event.request.kind == "input":
                question = event.request.prompt
                break
        message = {"role": "assistant", "content": await self._answer(question)}
        choice = {"index": 0, "message": message, "finish_reason": "stop", "logprobs": None}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": await self._usage()}

    async def chunks(self, team: MemberInfo, with_usage: bool) -> AsyncGenerator[str]:
        head = {**self._head, "object": "chat.completion.chunk"}

        def chunk(delta: Delta, finish_reason: str | None = None) -> str:
            return frame(
                json.dumps({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})
            )

        yield chunk({"role": "assistant", "content": ""})
        narration, question = Narration(team), None
        async for event in self._run.events():
            if event.request and event.request.kind == "input":
                question = event.request.prompt
                break
            for delta in narration.on_event(event):
                yield chunk(delta)
        for delta in narration.settle(await self._answer(question)):
            yield chunk(delta)
        yield chunk({}, "stop")
        if with_usage:
            yield frame(json.dumps({**head, "choices": [], "usage": await self._usage()}))
        yield frame("[DONE]")

    async def _answer(self, question: str | None) -> str:
        if question is None:
            return as_text(await self._run.get())
        # The user's reply will come with the whole chat, as a new run, so this one would wait for ever.
        await self._run.cancel()
        return question

    async def _usage(self) -> dict[str, Any]:
        return usage_body((await self._run.status()).usage)
