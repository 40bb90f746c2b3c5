"""Deleting conversations, and with them all else that is a tenant's or a customer's."""

import asyncio
from collections.abc import Mapping

from runtime_core import Runtime
from runtime_core.internal import Document

from ..._agents import memory
from ..stored import names, records, seats


async def delete(runtime: Runtime, conversation: Document) -> None:
    tags, effects = conversation.tags, runtime.effects()
    effects.delete_scope(names.scope_of(conversation.id))
    if "_tenant" in tags:  # its run may have a seat, or be about to get one
        seats.have_filled(effects, tags["_app"], tags["_tenant"])
    await runtime.apply(effects, new_work=False)


async def delete_all(runtime: Runtime, app: Mapping[str, str], tenant: str | None, tags: Mapping[str, str]) -> int:
    """Each conversation that has a run with this tenant and these tags. `app` is the client's own filter."""
    store, count = runtime.store, 0
    while runs := (await store.documents(names.RUN, {**app, **records.index_tags(tenant, tags)})).items:
        ids = {run.tags["conversation"] for run in runs}
        found = [each for each in await asyncio.gather(*(store.document(names.CONVERSATION, id) for id in ids)) if each]
        await asyncio.gather(*(delete(runtime, each) for each in found))
        count += len(found)
    if len(tags) <= 1:  # with more, only some of the owner's conversations have gone
        owner = {**app, **records.index_tags(tenant, {}), **dict(zip(["key"], tags.values(), strict=False))}
        while values := (await store.documents(memory.VALUE, owner)).items:
            effects = runtime.effects()
            for value in values:
                effects.delete_document(memory.VALUE, value.id)
            await runtime.apply(effects, new_work=False)
    return count
