"""Starting and finding runs, with none of an app's code."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

from pydantic import JsonValue
from pydantic_core import PydanticSerializationError

from runtime_core import ConfigurationError, Page, Runtime, SerializationError

from ..._agents.member import MemberInfo
from ..._budget import Budget
from ..._errors import NotFound, RunConflict
from ..._messages import ChatMessage
from ..._requests import Request
from ..stored import names
from ..stored.records import AppInfo, RunStatus, State
from ..stored.wire import RunInfo
from .callbacks import Callbacks
from .listing import list_runs
from .result import OrchestrationResult
from .status import all_bodies
from .submission import create, is_id, new_info, new_start, read_task, read_typed_task


class Client:
    """For the runs of one app or, without `app`, of every app in the namespace."""

    _invokes = False
    """True of the client that `Orchestration.invoke` makes."""

    def __init__(self, runtime: Runtime, app: str | None = None) -> None:
        self._runtime = runtime
        self._app = app
        self._resolved: dict[str, tuple[str, str]] = {}
        self._teams: dict[str, MemberInfo] = {}

    async def submit(
        self,
        orchestration: str,
        task: str | ChatMessage | Sequence[ChatMessage] | Any,
        *,
        run_id: str | None = None,
        conversation_id: str | None = None,
        history: Sequence[ChatMessage] = (),
        budget: Budget | None = None,
        metadata: Mapping[str, JsonValue] | None = None,
        human_response_function: Callable[[Request], Any] | None = None,
    ) -> OrchestrationResult:
        """Start a run. It is safe in Redis when this returns, and the same `run_id` gives the same run again.

        Args:
            orchestration: Its name, or `app.name`.
            task: Text or messages; or an object, if the orchestration declares the type of its task.
            conversation_id: The conversation to continue or begin. By default it is the run's id.
            history: Messages that come before the task.
            metadata: Given to the run's tools.
            human_response_function: Answers the run's requests while `get()` waits.
        """
        app, name = await self._resolve(orchestration)
        try:
            messages = self._read_task(task, orchestration)
        except ConfigurationError:
            app, name = await self._resolve(orchestration, afresh=True)  # a deploy may have changed its type
            messages = self._read_task(task, orchestration)
        if not isinstance(history, Sequence) or not all(isinstance(each, ChatMessage) for each in history):
            raise ConfigurationError("history is a list of ChatMessage, such as [ChatMessage(content='Hello.')].")
        try:
            said = [message.model_dump_json() for message in (*history, *messages)]
        except PydanticSerializationError as error:
            raise SerializationError(f"The task cannot be stored: {error}.") from None
        digest = names.digest(json.dumps([app, name, conversation_id, said], default=repr))
        info = new_info(
            run_id=run_id, conversation_id=conversation_id, task=messages, digest=digest, app=app, orchestration=name
        )
        start = new_start(
            info=info,
            history=list(history),
            task=messages,
            budget=budget,
            metadata=metadata or {},
            invoked=self._invokes,
        )
        effects = self._runtime.effects()
        if conversation_id is None:
            effects.require(names.CONVERSATION, info.conversation_id, holds=False)
        elif (known := await self._runtime.store.document(names.CONVERSATION, conversation_id)) is None:
            effects.require(names.CONVERSATION, conversation_id, holds=False)
        elif known.tags["_app"] != app:
            raise RunConflict(f"The conversation {conversation_id!r} belongs to the app {known.tags['_app']!r}.")
        callbacks = Callbacks(human_response_function=human_response_function) if human_response_function else None
        return OrchestrationResult(self._runtime, await create(self._runtime, start, effects), callbacks)

    async def run(self, run_id: str) -> OrchestrationResult:
        document = await self._runtime.store.document(names.RUN, run_id) if is_id(run_id) else None
        if document is None or self._app not in (None, document.tags["app"]):
            raise NotFound(f"There is no run {run_id!r}: check its id and the namespace, or it may have expired.")
        return OrchestrationResult(self._runtime, RunInfo.model_validate(document.body["info"]))

    async def runs(
        self,
        *,
        state: State | None = None,
        orchestration: str | None = None,
        conversation_id: str | None = None,
        after: str | None = None,
        limit: int = 50,
    ) -> Page[RunStatus]:
        """The newest first."""
        if state not in (None, *get_args(State)):
            raise ConfigurationError(f"A run's state is one of {', '.join(get_args(State))}, not {state!r}.")
        tags = self._tags(orchestration=orchestration, conversation=conversation_id)
        return await list_runs(self._runtime, tags, state, after, limit)

    async def requests(self, *, after: str | None = None, limit: int = 50) -> Page[Request]:
        """The open requests of all runs, the oldest first."""
        page = await self._runtime.store.documents(names.REQUEST, self._tags(), after=after, limit=limit)
        return Page([Request.model_validate(document.body) for document in page.items], page.next)

    async def apps(self) -> list[AppInfo]:
        """What workers and coordinators have registered."""
        if self._app is None:
            return [AppInfo.model_validate(body) for body in await all_bodies(self._runtime, names.APP)]
        document = await self._runtime.store.document(names.APP, self._app) if is_id(self._app) else None
        return [AppInfo.model_validate(document.body)] if document else []

    async def export_conversation(self, conversation_id: str) -> dict[str, Any]:
        """Its runs and its whole transcript, as JSON data."""
        await self._latest_run(conversation_id)
        runs: list[RunStatus] = []
        after = None
        while True:
            page = await self.runs(conversation_id=conversation_id, after=after)
            runs += page.items
            if not (after := page.next):
                break
        if not runs:
            raise NotFound(f"The conversation {conversation_id!r} has just expired or been deleted.")
        # Until a run has begun, the calls that the one before it left unreported are in that one's transcript alone.
        begun = next((status for status in runs if status.state != "queued"), runs[0])
        transcript = await (await self.run(begun.run_id)).transcript(nested=True)
        return {
            "conversation_id": conversation_id,
            "runs": [status.model_dump(mode="json") for status in reversed(runs)],
            "transcript": [message.model_dump(mode="json", exclude={"provider_data"}) for message in transcript],
        }

    async def delete_conversation(self, conversation_id: str) -> None:
        """Delete it whole, with its runs, events and requests. Work in flight stops."""
        await self._latest_run(conversation_id)
        effects = self._runtime.effects()
        effects.delete_scope(names.scope_of(conversation_id))
        await self._runtime.apply(effects, new_work=False)

    async def _latest_run(self, conversation_id: str) -> str:
        store = self._runtime.store
        known = await store.document(names.CONVERSATION, conversation_id) if is_id(conversation_id) else None
        if known is None or self._app not in (None, known.tags["_app"]):
            raise NotFound(f"There is no conversation {conversation_id!r}: check its id, or it may have expired.")
        return known.tags["_run"]

    def _read_task(self, task: Any, orchestration: str) -> list[ChatMessage]:
        # `invoke` has the team's own types at hand, and its transform may have changed the task on purpose.
        return read_task(task) if self._invokes else read_typed_task(task, self._teams[orchestration])

    def _tags(self, **tags: str | None) -> dict[str, str]:
        return {name: value for name, value in {"app": self._app, **tags}.items() if value is not None}

    async def _resolve(self, name: str, *, afresh: bool = False) -> tuple[str, str]:
        if afresh or name not in self._resolved:
            known = {(app.name, team): app.members[team] for app in await self.apps() for team in app.orchestrations}
            found = [each for each in known if ".".join(each) == name] or [each for each in known if each[1] == name]
            if len(found) > 1:
                raise ConfigurationError(f"{name!r} is ambiguous: say {' or '.join(map('.'.join, found))}.")
            if not found:
                nobody = (
                    f"No worker or coordinator has registered {f'the app {self._app!r}' if self._app else 'an app'}"
                )
                advice = f"Choose from {', '.join(map('.'.join, known))}." if known else f"{nobody} here: start one."
                raise NotFound(f"There is no orchestration {name!r}. {advice}")
            self._resolved[name], self._teams[name] = found[0], known[found[0]]
        return self._resolved[name]
