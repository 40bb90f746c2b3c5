"""New runs that go on from an old one."""

from collections.abc import Mapping
from typing import Any

from runtime_core import Runtime

from .._budget import Budget
from .._errors import RunConflict
from .._messages import ChatMessage
from . import names
from .submission import create, new_info, read_task
from .wire import RunInfo, Start


async def retry(runtime: Runtime, body: Mapping[str, Any], run_id: str | None, budget: Budget | None) -> RunInfo:
    old = RunInfo.model_validate(body["info"])
    if body["state"] != "failed":
        raise RunConflict(f"The run {old.run_id!r} is {body['state']}, and only a failed run is retried: fork it.")
    info = new_info(
        run_id=run_id,
        conversation_id=old.conversation_id,
        task=old.task,
        digest=names.digest("retry", old.run_id),
        app=old.app,
        orchestration=old.orchestration,
        seed=old.seed,
        retry_of=old.run_id,
    )
    effects = runtime.effects()
    effects.require(names.CONVERSATION, old.conversation_id, {"_run": old.run_id})
    return await create(runtime, Start(info=info, budget=budget), effects)


async def fork(
    runtime: Runtime,
    body: Mapping[str, Any],
    turn: int | None,
    message: str | ChatMessage | None,
    run_id: str | None,
    budget: Budget | None,
) -> RunInfo:
    old = RunInfo.model_validate(body["info"])
    scope = names.scope_of(old.conversation_id)
    checkpoints = await _checkpoints(runtime, old)
    turn = max(checkpoints, default=0) if turn is None else turn
    if turn not in checkpoints:
        known = f"turns {min(checkpoints)} to {max(checkpoints)}" if checkpoints else "not begun"
        raise RunConflict(f"The run {old.run_id!r} has no turn {turn}: it has {known}.")
    checkpoint = checkpoints[turn]
    task = [] if message is None else read_task(message)
    if turn == 0 and task:
        checkpoint = {**checkpoint["before"], "budget": checkpoint.get("budget")}
    elif not task and checkpoint.get("ending", {}).get("state") == "completed":
        raise RunConflict(f"The run {old.run_id!r} was complete after turn {turn}: fork earlier, or give a message.")
    info = new_info(
        run_id=run_id,
        conversation_id=None,
        task=task or old.task,
        digest=names.digest("fork", old.run_id, str(turn), *(each.model_dump_json() for each in task)),
        app=old.app,
        orchestration=old.orchestration,
        fork_of=old.run_id,
    )
    effects, new_scope = runtime.effects(), names.scope_of(info.conversation_id)
    effects.require(names.CONVERSATION, info.conversation_id, holds=False)
    effects.require(names.RUN, old.run_id)
    effects.open_scope(new_scope)
    for _, entry in await runtime.store.read_log(scope, names.TRANSCRIPT, limit=checkpoint.get("length", 0)):
        effects.append(new_scope, names.TRANSCRIPT, entry)
    start = Start(info=info, task=task, budget=budget, metadata=body.get("metadata", {}), checkpoint=checkpoint)
    return await create(runtime, start, effects)


async def _checkpoints(runtime: Runtime, info: RunInfo) -> dict[int, dict[str, Any]]:
    """The first checkpoint at each count of turns, in this run and those that it retries."""
    found: dict[int, dict[str, Any]] = {}
    scope, run_id = names.scope_of(info.conversation_id), info.run_id
    while run_id:
        for _, checkpoint in reversed(await runtime.store.read_log(scope, names.checkpoints(run_id))):
            found[checkpoint.get("turns", 0)] = checkpoint
        run = await runtime.store.document(names.RUN, run_id)
        run_id = run.body["info"].get("retry_of", "") if run else ""
    return found
