"""The routes that start, read and steer runs."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic_core import to_jsonable_python

import orchestrations
from orchestrations import AppInfo, ChatMessage, Client, Event, OrchestrationResult, RunCancelled, RunFailed, RunStatus
from orchestrations.internal import typed_output

from .bodies import AnswerBody, Cancellation, ForkBody, Listing, RetryBody, Run, SignalBody, SubmitBody, as_text
from .context import After, Here, Id, KeyedId, Limit, TheRun, Traced, path_segment
from .streams import EventStream, frame
from .tasks import read_task

router = APIRouter(prefix="/v1", tags=["runs"])

_State = Literal["queued", "running", "waiting", "blocked", "completed", "failed", "cancelled"]
_CURSOR = r"^[0-9]{0,15}$"


async def _described(run: OrchestrationResult) -> Run:
    status = await run.status()
    if status.state != "completed":
        return Run(**dict(status))
    result = await run.get()
    output = await typed_output(run, result)
    return Run(**dict(status), result=to_jsonable_python(result), text=as_text(result), output=output)


async def _accepted(run: OrchestrationResult, response: Response) -> Run:
    response.headers["Location"] = f"/v1/runs/{path_segment(run.run_id)}"
    return await _described(run)


@router.post("/runs", status_code=202)
async def submit_run(gateway: Here, body: SubmitBody, keyed_id: KeyedId, traced: Traced, response: Response) -> Run:
    """Start a run. It is stored when this answers."""
    with traced(f"submit {body.orchestration}"):
        run = await gateway.client.submit(
            body.orchestration,
            await read_task(gateway.client, body.orchestration, body.task),
            run_id=keyed_id if body.run_id is None else body.run_id,
            conversation_id=body.conversation_id,
            history=[each.message() for each in body.history],
            budget=body.budget,
            metadata=body.metadata,
            tenant=body.tenant,
            priority=body.priority,
        )
    return await _accepted(run, response)


@router.get("/runs")
async def list_runs(
    gateway: Here,
    state: _State | None = None,
    app: str | None = None,
    orchestration: Annotated[str | None, Query(description="Its name, without the app's.")] = None,
    conversation_id: str | None = None,
    tenant: str | None = None,
    after: After = None,
    limit: Limit = 50,
) -> Listing[RunStatus]:
    """The newest first."""
    page = await Client(gateway.runtime, app).runs(
        state=state,
        orchestration=orchestration,
        conversation_id=conversation_id,
        tenant=tenant,
        after=after,
        limit=limit,
    )
    return Listing(items=list(page.items), next=page.next)


@router.get("/runs/{run_id}")
async def read_run(
    gateway: Here,
    request: Request,
    run: TheRun,
    wait: Annotated[float, Query(ge=0, le=600, description="Seconds to wait for the run's end.")] = 0,
) -> Run:
    """Its status and, once it is completed, its result."""
    if wait:
        with suppress(TimeoutError, RunFailed, RunCancelled):
            await gateway.attend(request.receive, run.get(timeout=wait))
    return await _described(run)


@router.get(
    "/runs/{run_id}/events",
    response_class=Response,
    responses={
        200: {"model": Event, "content": {"text/event-stream": {}}, "description": "One event in each `data` line."},
        204: {"description": "The run has ended, and has no event past the cursor."},
    },
)
async def follow_run(
    gateway: Here,
    run: TheRun,
    after: Annotated[str | None, Query(pattern=_CURSOR, description="The cursor of an event.")] = None,
    last_event_id: Annotated[str | None, Header(pattern=_CURSOR, description="Overrides `after`.")] = None,
) -> Response:
    """Server-sent events, from the start or from a cursor, up to `run_ended`."""
    cursor = last_event_id or after
    if cursor and (await run.status()).ended and not await anext(run.events(after=cursor), None):
        return Response(status_code=204)  # which is what stops an EventSource from reconnecting

    async def frames() -> AsyncGenerator[str]:
        async for event in run.events(after=cursor):
            # As ASCII, since some clients split lines at U+2028 and its kin too.
            yield frame(event.model_dump_json(ensure_ascii=True), event.cursor)

    return EventStream(gateway, frames())


@router.get("/runs/{run_id}/transcript")
async def read_transcript(run: TheRun, nested: bool = False) -> Listing[ChatMessage]:
    """The conversation up to this run's end. With `nested`, what was said inside nested teams too."""
    return Listing(items=await run.transcript(nested=nested))


@router.post("/runs/{run_id}/requests/{request_id}/answer", status_code=204)
async def answer_request(run: TheRun, request_id: Id, body: AnswerBody) -> None:
    """Close a request. Of several answers, exactly one succeeds."""
    await run.answer(request_id, approve=body.approve, text=body.text, arguments=body.arguments)


@router.post("/runs/{run_id}/signals/{name}", status_code=204)
async def signal_run(
    run: TheRun,
    name: Id,
    body: SignalBody | None = None,
    idempotency_key: Annotated[str | None, Header(min_length=1, description="The `id`, if the body has none.")] = None,
) -> None:
    """Give a value to the run's next wait with this name. It is stored when this answers, and kept until then."""
    body = body or SignalBody()
    await run.signal(name, body.value, id=idempotency_key if body.id is None else body.id)


@router.post("/runs/{run_id}/cancel")
async def cancel_run(run: TheRun) -> Cancellation:
    """Stop the run's work now."""
    return Cancellation(cancelled=await run.cancel())


@router.post("/runs/{run_id}/retry", status_code=202)
async def retry_run(
    run: TheRun, keyed_id: KeyedId, traced: Traced, response: Response, body: RetryBody | None = None
) -> Run:
    """Continue a failed run as a new one, which repeats no finished call."""
    body = body or RetryBody()
    run_id = keyed_id if body.run_id is None else body.run_id
    with traced("retry"):
        retried = await run.retry(run_id=run_id, budget=body.budget)
    return await _accepted(retried, response)


@router.post("/runs/{run_id}/fork", status_code=202)
async def fork_run(
    run: TheRun, keyed_id: KeyedId, traced: Traced, response: Response, body: ForkBody | None = None
) -> Run:
    """Begin a new conversation from where this run stood after a turn."""
    body = body or ForkBody()
    run_id = keyed_id if body.run_id is None else body.run_id
    with traced("fork"):
        forked = await run.fork(body.turn, message=body.message, run_id=run_id, budget=body.budget)
    return await _accepted(forked, response)


@router.get("/requests")
async def list_requests(
    gateway: Here, app: str | None = None, after: After = None, limit: Limit = 50
) -> Listing[orchestrations.Request]:
    """What runs need from people, the oldest first."""
    page = await Client(gateway.runtime, app).requests(after=after, limit=limit)
    return Listing(items=list(page.items), next=page.next)


@router.get("/apps")
async def list_apps(gateway: Here) -> Listing[AppInfo]:
    """The apps that workers and coordinators have registered, with their teams."""
    return Listing(items=await gateway.client.apps())


@router.get("/conversations/{conversation_id}")
async def export_conversation(gateway: Here, conversation_id: Id) -> dict[str, Any]:
    """Its runs and its whole transcript."""
    return await gateway.client.export_conversation(conversation_id)


@router.delete("/conversations/{conversation_id}", status_code=204)
async def delete_conversation(gateway: Here, conversation_id: Id) -> None:
    """Delete it with its runs, events and requests. Work in flight stops."""
    await gateway.client.delete_conversation(conversation_id)
