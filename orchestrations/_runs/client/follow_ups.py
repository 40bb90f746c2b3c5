"""Submitting a run to a conversation that may exist, and may be busy."""

from collections.abc import Callable
from typing import Literal, TypeAlias

from runtime_core import Effects, Runtime
from runtime_core.internal import Document

from ..._errors import NotFound, RunConflict
from ..stored import names, records
from ..stored.wire import RunInfo, Start, StartNext
from .submission import checked_tags, put_new_run, stored_already
from .uploads import with_files_uploaded

IfBusy: TypeAlias = Literal["reject", "queue", "interrupt"]

_TRIES = 100  # each is lost only to another submission, or to the end of a run


async def follow_up(
    runtime: Runtime, start: Start, if_busy: IfBusy, digest_for: Callable[[str | None], str]
) -> RunInfo:
    """`digest_for` gives the run's digest for a tenant, since the conversation may supply that."""
    id = start.info.conversation_id
    for _ in range(_TRIES):
        conversation, effects, own = await runtime.store.document(names.CONVERSATION, id), runtime.effects(), start
        latest = conversation and await runtime.store.document(names.RUN, conversation.tags["_run"])
        if conversation is None:
            effects.require(names.CONVERSATION, id, holds=False)
        else:
            own = await _inheriting(runtime, start, conversation, latest, digest_for)
            effects.require(names.CONVERSATION, id, {"_run": conversation.tags["_run"]})
        in_line = latest is not None and if_busy == "queue"  # even if it is free, as others may be in line already
        if conversation and conversation.tags["_busy"] == "yes" and not in_line:
            if latest is None or if_busy == "reject":
                return await stored_already(runtime, own.info)
            records.cancel(effects, RunInfo.model_validate(latest.body["info"]), "interrupted")
        put_new_run(effects, own)
        own = await with_files_uploaded(runtime, own, effects)
        (_put_in_line if in_line else records.take_conversation)(effects, own)
        if await runtime.apply(effects):
            return own.info
        if await runtime.store.document(names.RUN, own.info.run_id):
            break
    return await stored_already(runtime, own.info)


def _put_in_line(effects: Effects, start: Start) -> None:
    info = start.info
    tags = {"conversation": info.conversation_id, "_seed": info.seed}
    body, scope = start.model_dump(exclude_defaults=True), names.scope_of(info.conversation_id)
    effects.put_document(names.IN_LINE, info.run_id, body, scope=scope, tags=tags)
    effects.tell(StartNext(), names.manager(info.app, info.conversation_id))


async def _inheriting(
    runtime: Runtime,
    start: Start,
    conversation: Document,
    latest: Document | None,
    digest_for: Callable[[str | None], str],
) -> Start:
    """With the conversation's tenant, and with its latest run's tags and metadata under the run's own."""
    info, known = start.info, conversation.tags
    if known["_app"] != info.app:
        raise RunConflict(f"The conversation {conversation.id!r} belongs to the app {known['_app']!r}.")
    tenant = known.get("_tenant", info.tenant)
    if info.tenant not in (None, tenant):
        raise RunConflict(f"The conversation {conversation.id!r} belongs to another tenant.")
    body = latest.body if latest else {"info": {}}
    try:
        metadata = {**await records.read_part(runtime, body, "metadata"), **start.metadata}
    except NotFound:  # the conversation has just gone, so the write will be refused and made again
        metadata = start.metadata
    tags = checked_tags({**body["info"].get("tags", {}), **info.tags})
    info = info.model_copy(update={"tenant": tenant, "tags": tags, "digest": digest_for(tenant)})
    return start.model_copy(update={"info": info, "metadata": metadata})
