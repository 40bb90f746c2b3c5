"""Starting and finding runs, with none of an app's code."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any, get_args

from pydantic import JsonValue
from pydantic_core import PydanticSerializationError

from runtime_core import ConfigurationError, Page, Runtime, SerializationError
from runtime_core.internal import LONGEST_DELAY, Document

from ..._agents.member import MemberInfo
from ..._agents.spending import BY_DAY, read_usage
from ..._budget import Budget
from ..._errors import NotFound
from ..._messages import ChatMessage, Usage
from ..._patterns.options import check_choice
from ..._requests import Request
from ..._tenants import Priority
from ..stored import names, records
from ..stored.records import AppInfo, RunStatus, State
from ..stored.wire import RunInfo
from . import deleting
from .callbacks import Callbacks
from .catalog import Catalog, app_names
from .exporting import export
from .follow_ups import IfBusy, follow_up
from .listing import list_requests, list_runs
from .result import OrchestrationResult
from .searching import words_of
from .submission import (
    check_lane,
    checked_ids,
    checked_tags,
    create,
    is_id,
    new_info,
    new_start,
    read_task,
    read_typed_task,
)


class Client:
    """For the runs of one app or, without `app`, of every app in the namespace."""

    _invokes = False
    """True of the client that `Orchestration.invoke` makes."""
    _relabels = True
    """Whether a follow-up may give its conversation a tenant, or other tags. False for a limited token's client."""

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
        tags: Mapping[str, str] | None = None,
        priority: Priority = "normal",
        if_busy: IfBusy = "reject",
        delay: float = 0.0,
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
            tags: To find the run by. A follow-up has its conversation's tags and metadata, under those that it gives.
            if_busy: If the conversation has a run that has not ended: raise, wait in line, or cancel that run.
            delay: Seconds before the run begins.
        """
        check_choice("if_busy", if_busy, *get_args(IfBusy))
        if not (isinstance(delay, int | float) and 0 <= delay <= LONGEST_DELAY):
            raise ConfigurationError(f"delay is a number of seconds from 0 up, not {delay!r}.")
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

        def digest_for(tenant: str | None) -> str:
            submitted = [app.name, team.name, conversation_id, said, *([tenant] if tenant else ())]
            return names.digest(json.dumps(submitted, default=repr))

        info = new_info(
            run_id=run_id,
            conversation_id=conversation,
            task=messages,
            digest=digest_for(tenant),
            app=app.name,
            orchestration=team.name,
            tenant=tenant,
            tags=checked_tags(tags),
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
            begins_at=info.created + delay if delay else None,
        )
        if conversation_id is None:
            effects = self._runtime.effects()
            records.require_conversation(effects, conversation, holds=False)
            info = await create(self._runtime, start, effects)
        else:
            info = await follow_up(self._runtime, start, if_busy, digest_for, relabels=self._relabels)
        callbacks = Callbacks(human_response_function=human_response_function) if human_response_function else None
        return OrchestrationResult(self._runtime, info, callbacks)

    async def run(self, run_id: str) -> OrchestrationResult:
        """The handle of a run, whoever submitted it. Raises `NotFound` if there is none."""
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
        tags: Mapping[str, str] | None = None,
        text: str | None = None,
        after: str | None = None,
        limit: int = 50,
    ) -> Page[RunStatus]:
        """The newest first. With `text`, those whose task has each of its words.

        A page of such a search looks at up to 1,000 runs, so it may be short or empty without being the last.
        """
        if state not in (None, *get_args(State)):
            raise ConfigurationError(f"A run's state is one of {', '.join(get_args(State))}, not {state!r}.")
        wanted = self._tags(orchestration=orchestration, conversation=conversation_id)
        wanted |= records.index_tags(tenant, checked_tags(tags))
        return await list_runs(self._runtime, wanted, state, words_of(text), after, limit)

    async def requests(
        self,
        *,
        conversation_id: str | None = None,
        tenant: str | None = None,
        tags: Mapping[str, str] | None = None,
        text: str | None = None,
        after: str | None = None,
        limit: int = 50,
    ) -> Page[Request]:
        """The open requests of all runs, the oldest first. They are found as `runs` finds their runs."""
        wanted = self._tags(conversation=conversation_id) | records.index_tags(tenant, checked_tags(tags))
        return await list_requests(self._runtime, wanted, words_of(text), after, limit)

    async def usage(self, *, tenant: str, since: date | None = None, until: date | None = None) -> Usage:
        """What the tenant's runs have spent from the day `since` up to but without `until`, in UTC.

        It counts runs that have expired or been deleted too.
        """
        check_lane(tenant or "", "normal")
        first, end = (day.isoformat()[:10] for day in (since or date.min, until or date.max))
        total = Usage()
        for app in [self._app] if self._app else await app_names(self._runtime):
            by_day = await read_usage(self._runtime, names.tenant_scope(app, tenant), BY_DAY)
            total = sum((usage for day, usage in by_day.items() if first <= day < end), total)
        return total

    async def apps(self) -> list[AppInfo]:
        """What workers and coordinators have registered. Of an app with versions, the one that gets most new runs."""
        return await self._catalog.apps()

    async def export_conversation(self, conversation_id: str) -> dict[str, Any]:
        """Its runs, its whole transcript and the answers to its requests, as JSON data."""
        return await export(self._runtime, await self._conversation(conversation_id))

    async def delete_conversation(self, conversation_id: str) -> None:
        """Delete it whole, with its runs, events and requests. Work in flight stops."""
        await deleting.delete(self._runtime, await self._conversation(conversation_id))

    async def delete_conversations(self, *, tenant: str | None = None, tags: Mapping[str, str] | None = None) -> int:
        """Delete every conversation that has a run with this tenant and these tags, and return how many.

        With a tenant alone, all its memories go too. With one tag, so does the memory that its runs key by its value.
        """
        check_lane(tenant, "normal")
        if tenant is None and not tags:
            raise ConfigurationError("Say whose conversations to delete: give a tenant, tags, or both.")
        return await deleting.delete_all(self._runtime, self._tags(), tenant, checked_tags(tags))

    async def _conversation(self, conversation_id: str) -> Document:
        known = await records.read_conversation(self._runtime, conversation_id) if is_id(conversation_id) else None
        if known is None or self._app not in (None, known.tags["_app"]):
            raise NotFound(f"There is no conversation {conversation_id!r}: check its id, or it may have expired.")
        return known

    def _read_task(self, task: Any, team: MemberInfo) -> list[ChatMessage]:
        # `invoke` has the team's own types at hand, and its transform may have changed the task on purpose.
        return read_task(task) if self._invokes else read_typed_task(task, team)

    def _tags(self, **tags: str | None) -> dict[str, str]:
        return {name: value for name, value in {"app": self._app, **tags}.items() if value is not None}
