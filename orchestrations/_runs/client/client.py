"""Starting and finding runs, with none of an app's code."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

from pydantic import JsonValue
from pydantic_core import PydanticSerializationError

from runtime_core import ConfigurationError, Page, Runtime, SerializationError
from runtime_core.internal import Document

from ..._agents.member import MemberInfo
from ..._budget import Budget
from ..._errors import NotFound, RunConflict
from ..._messages import ChatMessage
from ..._requests import Request
from ..._tenants import Priority
from ..stored import names, seats
from ..stored.records import AppInfo, RunStatus, State
from ..stored.wire import RunInfo
from .callbacks import Callbacks
from .catalog import Catalog
from .listing import list_runs
from .result import OrchestrationResult
from .submission import check_lane, checked_ids, create, is_id, new_info, new_start, read_task, read_typed_task


class Client:
    """For the runs of one app or, without `app`, of every app in the namespace."""

    _invokes = False
    """True of the client that `Orchestration.invoke` makes."""

    def __init__(self, runtime: Runtime, app: str | None = None) -> None:
        self._runtime = runtime
        self._app = app
        self._catalog = Catalog(runtime, app)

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
        tenant: str | None = None,
        priority: Priority = "normal",
    ) -> OrchestrationResult:
        """Start a run. It is safe in Redis when this returns, and the same `run_id` gives the same run again.

        Args:
            orchestration: Its name, or `app.name`.
            task: Text or messages; or an object, if the orchestration declares the type of its task.
            conversation_id: The conversation to continue or begin. By default it is the run's id.
            history: Messages that come before the task.
            metadata: Given to the run's tools.
            human_response_function: Answers the run's requests while `get()` waits.
            tenant: Whose run it is. Tenants get even shares of the fleet. A follow-up has its conversation's.
            priority: A `"high"` run gets 8 times the share of a `"normal"` one, and that 8 times a `"low"` one's.
        """
        check_lane(tenant, priority)
        run_id, conversation = checked_ids(run_id, conversation_id)
        app, team = await self._catalog.find(orchestration, conversation)
        try:
            messages = self._read_task(task, team)
        except ConfigurationError:  # a deploy may have changed its type
            app, team = await self._catalog.find(orchestration, conversation, afresh=True)
            messages = self._read_task(task, team)
        if not isinstance(history, Sequence) or not all(isinstance(each, ChatMessage) for each in history):
            raise ConfigurationError("history is a list of ChatMessage, such as [ChatMessage(content='Hello.')].")
        try:
            said = [message.model_dump_json() for message in (*history, *messages)]
        except PydanticSerializationError as error:
            raise SerializationError(f"The task cannot be stored: {error}.") from None
        if isinstance(task, Mapping):  # the order of its keys makes no other task
            said[-1] = json.dumps(json.loads(messages[0].content), sort_keys=True)
        known = await self._runtime.store.document(names.CONVERSATION, conversation) if conversation_id else None
        if known:
            tenant = _tenant_of_follow_up(known, app.name, tenant)
        submitted = [app.name, team.name, conversation_id, said, *([tenant] if tenant else ())]
        info = new_info(
            run_id=run_id,
            conversation_id=conversation,
            task=messages,
            digest=names.digest(json.dumps(submitted, default=repr)),
            app=app.name,
            orchestration=team.name,
            tenant=tenant,
            priority=priority,
            version=app.version,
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
        if known is None:
            effects.require(names.CONVERSATION, conversation, holds=False)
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
        tenant: str | None = None,
        after: str | None = None,
        limit: int = 50,
    ) -> Page[RunStatus]:
        """The newest first."""
        if state not in (None, *get_args(State)):
            raise ConfigurationError(f"A run's state is one of {', '.join(get_args(State))}, not {state!r}.")
        tags = self._tags(orchestration=orchestration, conversation=conversation_id, tenant=tenant)
        return await list_runs(self._runtime, tags, state, after, limit)

    async def requests(self, *, after: str | None = None, limit: int = 50) -> Page[Request]:
        """The open requests of all runs, the oldest first."""
        page = await self._runtime.store.documents(names.REQUEST, self._tags(), after=after, limit=limit)
        return Page([Request.model_validate(document.body) for document in page.items], page.next)

    async def apps(self) -> list[AppInfo]:
        """What workers and coordinators have registered. Of an app with versions, the one that gets most new runs."""
        return await self._catalog.apps()

    async def export_conversation(self, conversation_id: str) -> dict[str, Any]:
        """Its runs and its whole transcript, as JSON data."""
        await self._conversation(conversation_id)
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
        tags = (await self._conversation(conversation_id)).tags
        effects = self._runtime.effects()
        effects.delete_scope(names.scope_of(conversation_id))
        if "_tenant" in tags and await self._runtime.store.document(names.SEAT, tags["_run"]):
            seats.have_filled(effects, tags["_app"], tags["_tenant"])
        await self._runtime.apply(effects, new_work=False)

    async def _conversation(self, conversation_id: str) -> Document:
        store = self._runtime.store
        known = await store.document(names.CONVERSATION, conversation_id) if is_id(conversation_id) else None
        if known is None or self._app not in (None, known.tags["_app"]):
            raise NotFound(f"There is no conversation {conversation_id!r}: check its id, or it may have expired.")
        return known

    def _read_task(self, task: Any, team: MemberInfo) -> list[ChatMessage]:
        # `invoke` has the team's own types at hand, and its transform may have changed the task on purpose.
        return read_task(task) if self._invokes else read_typed_task(task, team)

    def _tags(self, **tags: str | None) -> dict[str, str]:
        return {name: value for name, value in {"app": self._app, **tags}.items() if value is not None}


def _tenant_of_follow_up(conversation: Document, app: str, tenant: str | None) -> str | None:
    tags = conversation.tags
    if tags["_app"] != app:
        raise RunConflict(f"The conversation {conversation.id!r} belongs to the app {tags['_app']!r}.")
    if tenant not in (None, tags.get("_tenant", tenant)):
        raise RunConflict(f"The conversation {conversation.id!r} belongs to another tenant.")
    return tags.get("_tenant", tenant)
