"""What a run has spent. Its turns count each call as they record it, so this is right at any moment."""

import asyncio
from collections.abc import Iterable, Mapping

from runtime_core import Runtime

from ..._agents.spending import read_usage
from ..._messages import Usage
from . import names


async def usage_by_agent(
    runtime: Runtime, conversation_id: str, run_ids: Iterable[str], reported: Mapping[str, Usage]
) -> dict[str, Usage]:
    """The counters of these runs, added to what release 1.0 had `reported` to the manager."""
    scope, found = names.scope_of(conversation_id), dict(reported)
    for counted in await asyncio.gather(*(read_usage(runtime, scope, names.usage(id)) for id in run_ids)):
        for agent, usage in sorted(counted.items()):
            found[agent] = found[agent] + usage if agent in found else usage
    return found
