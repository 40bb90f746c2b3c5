"""`Orchestration.invoke`: from the object in hand to a run."""

import asyncio
import contextvars
import os
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from runtime_core import ConfigurationError, Runtime, SerializationError

from ..._callables import resolved
from ..._messages import ChatMessage
from ..._patterns.base import Orchestration
from ..client.callbacks import Callbacks
from ..client.client import Client
from ..client.result import OrchestrationResult as OrchestrationResult
from .app import App


class _InvokingClient(Client):
    _invokes = True


async def invoke(team: Orchestration[Any], task: Any, runtime: Runtime, **options: Any) -> OrchestrationResult:
    given: dict[str, Any] = dict(team._options)
    if transform := given.get("input_transform"):
        task = await resolved(transform(task))
    app = await (_registered_app(team, runtime) if runtime.distributed else _local_app(team, runtime))
    run = await _InvokingClient(runtime, app).submit(f"{app}.{team.name}", _as_task(task), **options)
    run._callbacks = Callbacks(
        agent_response_callback=given.get("agent_response_callback"),
        streaming_agent_response_callback=given.get("streaming_agent_response_callback"),
        human_response_function=team._human_response(run.transcript),
        output_transform=team._output_transform(),
    )
    return run


def _as_task(task: Any) -> Any:
    listed = isinstance(task, list | tuple) and all(isinstance(each, ChatMessage) for each in task)
    if listed or task is None or isinstance(task, str | ChatMessage):
        return task
    try:
        return to_json(task).decode()
    except PydanticSerializationError:
        raise SerializationError(f"A {type(task).__name__} has no JSON form: pass input_transform=.") from None


async def _local_app(team: Orchestration[Any], runtime: Runtime) -> str:
    if runtime not in team._local:
        app = App(f"local-{os.urandom(4).hex()}", [team])
        team._local[runtime] = app.name, asyncio.ensure_future(app.host(runtime))
    name, hosted = team._local[runtime]
    try:
        await asyncio.shield(hosted)
    except Exception:
        team._local.pop(runtime, None)
        raise
    # The runtime serves every caller, so its turns must not inherit this one's context variables.
    await contextvars.Context().run(runtime.start)
    return str(name)


async def _registered_app(team: Orchestration[Any], runtime: Runtime) -> str:
    mine = team._info()
    apps = [
        app.name
        for app in await Client(runtime).apps()
        if team.name in app.orchestrations
        and (app.members[team.name].kind, app.members[team.name].members) == (mine.kind, mine.members)
    ]
    if not apps:
        raise ConfigurationError(
            f"No app has registered the orchestration {team.name!r} with these members: "
            "put it in an App, and start `retinue worker` and `retinue coordinator` with that app."
        )
    if len(apps) > 1:
        raise ConfigurationError(f"The apps {apps} all have {team.name!r}: use Client(runtime, app).submit().")
    return apps[0]
