"""Deleting conversations, and with them all else that is a tenant's or a customer's."""

from collections.abc import Iterable, Mapping

from runtime_core import Runtime
from runtime_core.internal import Document, all_pages

from ..._agents import memory
from ..stored import names, records, seats
from ..stored.origins import is_fork_of
from .status import all_documents

_AT_ONCE = 100


async def delete(runtime: Runtime, conversation: Document) -> None:
    tags, effects = conversation.tags, runtime.effects()
    effects.delete_scope(names.scope_of(conversation.id))
    if "_tenant" in tags:  # its run may have a seat, or be about to get one
        seats.have_filled(effects, tags["_app"], tags["_tenant"])
    await runtime.apply(effects, new_work=False)


async def delete_all(runtime: Runtime, app: Mapping[str, str], tenant: str | None, tags: Mapping[str, str]) -> int:
    """Each conversation with a run that has this tenant and these tags, and its forks. `app` is a filter too."""
    store, count = runtime.store, 0
    while runs := (await store.documents(names.RUN, {**app, **records.index_tags(tenant, tags)})).items:
        ids = await _with_forks(runtime, {run.tags["conversation"] for run in runs})
        for id in reversed(ids):  # forks first, so that a second call finds whatever a crash has left
            if conversation := await records.read_conversation(runtime, id):
                await delete(runtime, conversation)
                count += 1
    if len(tags) <= 1:  # with more, only some of the owner's conversations have gone
        await _delete_memories(runtime, {**app, **records.index_tags(tenant, tags)})
    return count


async def _delete_memories(runtime: Runtime, filters: Mapping[str, str]) -> None:
    """Each shared memory that has a matching value goes whole, since a run without the tag may have written others."""
    while matching := (await runtime.store.documents(memory.VALUE, filters)).items:
        for owner in {value.tags["owner"] for value in matching}:
            values = await all_pages(runtime.store, memory.VALUE, {"owner": owner}, "")
            values.sort(key=lambda value: filters.items() <= value.tags.items())  # last, for a call after a crash
            for start in range(0, len(values), _AT_ONCE):
                effects = runtime.effects()
                for value in values[start : start + _AT_ONCE]:
                    effects.delete_document(memory.VALUE, value.id, scope="")
                await runtime.apply(effects, new_work=False)


async def _with_forks(runtime: Runtime, conversations: Iterable[str]) -> list[str]:
    """A fork may lack the tags that its original got later."""
    found = list(conversations)
    for id in found:
        for run in await all_documents(runtime, names.RUN, conversation=id):
            forks = await all_documents(runtime, names.RUN, fork_of=run.id)
            found += {fork.tags["conversation"] for fork in forks if is_fork_of(fork, run)}.difference(found)
    return found
