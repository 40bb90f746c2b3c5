"""Commands that start, follow and steer runs."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ..exits import Exit
from .options import Json, Namespace, Redis, RunId, read_json, with_client

if TYPE_CHECKING:
    from orchestrations import Budget, Client, Request, RunStatus

commands = typer.Typer()


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter("give a number above 0.")
    return value


NewId = Annotated[str | None, typer.Option("--run-id", metavar="ID", help="The same id gives the same run again.")]
Detach = Annotated[bool, typer.Option("--detach", help="Print the run's id, and do not wait.")]
Timeout = Annotated[
    float | None, typer.Option(metavar="SECONDS", callback=_positive, help="Stop waiting. The run goes on.")
]
Tokens = Annotated[int | None, typer.Option("--max-tokens", metavar="N", min=0, help="The run's budget of tokens.")]
Cost = Annotated[float | None, typer.Option("--max-cost", metavar="X", callback=_positive, help="Its budget of money.")]
Turns = Annotated[int | None, typer.Option("--max-turns", metavar="N", min=0, help="Its budget of turns.")]
Time = Annotated[
    float | None, typer.Option("--max-time", metavar="SECONDS", callback=_positive, help="Cancel it after this long.")
]


@commands.command()
def submit(
    name: Annotated[str, typer.Argument(metavar="NAME", help="app.orchestration, or the orchestration alone.")],
    task: Annotated[str | None, typer.Argument(metavar="TASK", help="What to do. - reads standard input.")] = None,
    is_object: Annotated[bool, typer.Option("--object", help="TASK is JSON, and must fit the task's type.")] = False,
    attach: Annotated[list[Path] | None, typer.Option(metavar="PATH", help="A file for the task. Repeatable.")] = None,
    run_id: NewId = None,
    conversation: Annotated[str | None, typer.Option(metavar="ID", help="The conversation to continue.")] = None,
    metadata: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="For the tools. Repeatable.")] = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Whose run it is.")] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="To find it by. Repeatable.")] = None,
    priority: Annotated[Literal["high", "normal", "low"], typer.Option(help="Its share of a busy fleet.")] = "normal",
    if_busy: Annotated[
        Literal["reject", "queue", "interrupt"], typer.Option(help="If the conversation's run has not ended.")
    ] = "reject",
    delay: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="Begin after this long.")] = 0,
    detach: Detach = False,
    timeout: Timeout = None,
    tokens: Tokens = None,
    cost: Cost = None,
    turns: Turns = None,
    time: Time = None,
    file: Annotated[str | None, typer.Option(metavar="PATH", help="A batch: CSV, TSV, JSON Lines or text.")] = None,
    task_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="A batch's column or JSON key of tasks. Default: task.")
    ] = None,
    concurrency: Annotated[int, typer.Option(metavar="N", min=1, help="A batch's runs in flight at once.")] = 16,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Retry a batch's failed runs.")] = False,
    json: Json = False,
    redis: Redis = None,
    namespace: Namespace = None,
) -> None:
    """Start a run and stream it, or run a file of tasks."""
    if (task is None) == (file is None):
        raise typer.BadParameter("give either a TASK or --file.")
    if file is not None and (conversation or timeout):
        raise typer.BadParameter("--conversation and --timeout are for a single TASK. A batch takes --max-time.")
    if file is not None and (delay or if_busy != "reject"):
        raise typer.BadParameter("--delay and --if-busy are for a single TASK.")
    if file is not None and is_object:
        raise typer.BadParameter('--object is for a single TASK. In a batch, write {"task": {...}}.')
    if file is None and retry_failed:
        raise typer.BadParameter("--retry-failed is for a batch. For one run, use `retinue retry`.")
    if attach and (file is not None or is_object):
        raise typer.BadParameter("--attach is for a single TASK of text.")
    if file is None and task_column is not None:
        raise typer.BadParameter("--task-column is for a batch: give --file.")
    pairs, tags = read_pairs(metadata, "--metadata"), read_tags(tag)

    async def body(client: "Client") -> Exit:
        from orchestrations.internal import check_task, registered

        from ..console.attachments import with_attachments
        from ..console.following import attend
        from ..console.task_files import read_tasks, read_text

        budget = _budget(tokens, cost, turns, time)
        if file is not None:
            from ..console.batches import Batch
            from ..console.screen import Screen

            return await Batch(
                client=client,
                orchestration=name,
                prefix=run_id or "batch",
                concurrency=concurrency,
                budget=budget,
                metadata=pairs,
                tenant=tenant,
                tags=tags,
                priority=priority,
                detach=detach,
                retry_failed=retry_failed,
            ).run(read_tasks(file, task_column, Screen(stderr=True).say))
        given = read_text("-").strip() if task == "-" else task or ""
        if is_object:
            given = read_json(given, "TASK")
            check_task(given, await registered(client, name))
        run = await client.submit(
            name,
            with_attachments(given, attach) if attach else given,
            run_id=run_id,
            conversation_id=conversation,
            if_busy=if_busy,
            delay=delay,
            budget=budget,
            metadata=pairs,
            tenant=tenant,
            tags=tags,
            priority=priority,
        )
        return await attend(run, detach=detach, json=json, timeout=timeout)

    with_client(redis, namespace, body, span=None if file else f"submit {name}")


@commands.command()
def watch(
    run_id: RunId,
    after: Annotated[str | None, typer.Option(metavar="CURSOR", help="Skip the events up to this one.")] = None,
    timeout: Timeout = None,
    json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
    redis: Redis = None,
    namespace: Namespace = None,
) -> None:
    """Stream a run from its start to its end."""

    async def body(client: "Client") -> Exit:
        from ..console.display import Display
        from ..console.following import follow, follow_silently
        from ..console.screen import Screen, print_json

        run = await client.run(run_id)
        if json:
            return await follow_silently(
                run, lambda event: print_json(event.model_dump(mode="json")), after=after, timeout=timeout
            )
        return await follow(run, Display(Screen()), after=after, timeout=timeout)

    with_client(redis, namespace, body)


@commands.command()
def answer(
    run_id: RunId,
    request_id: Annotated[str | None, typer.Argument(metavar="REQUEST", help="Needed if several are open.")] = None,
    approve: Annotated[bool, typer.Option("--approve", help="Approve a tool call, a reply or a plan.")] = False,
    deny: Annotated[bool, typer.Option("--deny", help="Refuse a tool call.")] = False,
    text: Annotated[str | None, typer.Option(help="A reply, guidance, or the reason for --deny.")] = None,
    arguments: Annotated[str | None, typer.Option(metavar="JSON", help="With --approve: use these instead.")] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who answers.")] = None,
    json: Json = False,
    redis: Redis = None,
    namespace: Namespace = None,
) -> None:
    """Answer a run's request. Without an answer, it prompts for one."""
    if approve and deny:
        raise typer.BadParameter("give either --approve or --deny.")
    edited = None if arguments is None else _json_object(arguments)

    async def body(client: "Client") -> Exit | None:
        from orchestrations import Answer, InvalidAnswer

        from ..console.display import Display
        from ..console.prompts import ask, can_prompt, how_to_answer
        from ..console.screen import Screen, print_json

        run, screen = await client.run(run_id), Screen()
        request = _open_request(await run.status(), request_id)
        given = Answer(approve=approve if approve or deny else None, text=text, arguments=edited)
        if given == Answer() and can_prompt() and not json:
            Display(screen).request(request)
            try:
                given = await ask(screen, request)
            except EOFError:
                return Exit.INTERRUPTED
        try:
            await run.answer(request.id, by=by, **given.model_dump(exclude={"by"}))
        except InvalidAnswer as error:
            raise InvalidAnswer(f"{error} It is still open: {how_to_answer(request)}") from None
        if json:
            print_json({"run_id": run_id, "request_id": request.id, **given.model_dump(mode="json", exclude={"by"})})
        else:
            screen.say(f"Answered the {request.kind} request {request.id} of {run_id}.")
        return None

    with_client(redis, namespace, body)


@commands.command()
def cancel(run_id: RunId, json: Json = False, redis: Redis = None, namespace: Namespace = None) -> None:
    """Stop a run's work now."""

    async def body(client: "Client") -> None:
        from orchestrations import RunConflict

        from ..console.screen import Screen, print_json

        run = await client.run(run_id)
        if not await run.cancel() and (state := (await run.status()).state) in ("completed", "failed"):
            raise RunConflict(f"The run {run_id!r} has already {state}: there is nothing to cancel.")
        print_json({"run_id": run_id, "cancelled": True}) if json else Screen().say(f"Cancelled {run_id}.")

    with_client(redis, namespace, body)


@commands.command()
def retry(
    original: RunId,
    run_id: NewId = None,
    detach: Detach = False,
    timeout: Timeout = None,
    tokens: Tokens = None,
    cost: Cost = None,
    turns: Turns = None,
    time: Time = None,
    json: Json = False,
    redis: Redis = None,
    namespace: Namespace = None,
) -> None:
    """Go on from where a run failed, repeating no finished work."""

    async def body(client: "Client") -> Exit:
        from ..console.following import attend

        run = await (await client.run(original)).retry(run_id=run_id, budget=_budget(tokens, cost, turns, time))
        return await attend(run, detach=detach, json=json, timeout=timeout)

    with_client(redis, namespace, body, span="retry")


@commands.command()
def fork(
    original: RunId,
    turn: Annotated[int | None, typer.Option(metavar="N", min=0, help="Keep this many turns. Default: all.")] = None,
    message: Annotated[str | None, typer.Option(help="Said next. At turn 0 it replaces the task.")] = None,
    run_id: NewId = None,
    detach: Detach = False,
    timeout: Timeout = None,
    tokens: Tokens = None,
    cost: Cost = None,
    turns: Turns = None,
    time: Time = None,
    json: Json = False,
    redis: Redis = None,
    namespace: Namespace = None,
) -> None:
    """Start a new conversation from a turn of a run."""

    async def body(client: "Client") -> Exit:
        from ..console.following import attend

        budget = _budget(tokens, cost, turns, time)
        run = await (await client.run(original)).fork(turn, message=message, run_id=run_id, budget=budget)
        return await attend(run, detach=detach, json=json, timeout=timeout)

    with_client(redis, namespace, body, span="fork")


def _budget(tokens: int | None, cost: float | None, turns: int | None, time: float | None) -> "Budget | None":
    from orchestrations import Budget

    budget = Budget(tokens=tokens, cost=cost, turns=turns, time=time)
    return None if budget == Budget() else budget


def read_pairs(words: list[str] | None, flag: str) -> dict[str, str]:
    parts = [word.partition("=") for word in words or ()]
    if not all(key and sign for key, sign, _ in parts):
        raise typer.BadParameter("write it as KEY=VALUE.", param_hint=flag)
    return {key: value for key, _, value in parts}


def read_tags(words: list[str] | None) -> dict[str, str]:
    tags = read_pairs(words, "--tag")
    if len(tags) < len(set(words or ())):
        raise typer.BadParameter("a tag has one value: give each KEY once.", param_hint="--tag")
    return tags


def _json_object(text: str) -> dict[str, Any]:
    value = read_json(text, "--arguments")
    if not isinstance(value, dict):
        raise typer.BadParameter('give a JSON object, such as {"amount": 5}.', param_hint="--arguments")
    return value


def _open_request(status: "RunStatus", request_id: str | None) -> "Request":
    from orchestrations import RequestClosed
    from runtime_core import ConfigurationError

    from ..console.waits import wait_notes

    found = [request for request in status.requests if request_id in (None, request.id)]
    if len(found) > 1:
        choices = ", ".join(f"{request.id} ({request.tool or request.kind})" for request in found)
        raise ConfigurationError(f"The run {status.run_id!r} has several open requests. Name one of {choices}.")
    if not found:
        which = f" {request_id!r}: it was answered, expired or withdrawn" if request_id else f": it is {status.state}"
        raise RequestClosed(" ".join([f"The run {status.run_id!r} has no open request{which}.", *wait_notes(status)]))
    return found[0]
