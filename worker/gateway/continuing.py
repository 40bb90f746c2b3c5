"""The runs that serve a chat and its repeats. Each goes on from the one before, so no finished call is made again."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from hashlib import blake2b

from orchestrations import Client, NotFound, OrchestrationResult, RunConflict
from orchestrations.internal import ABANDONED

Submit = Callable[[str], Awaitable[OrchestrationResult]]
"""Submits the chat under a run id."""


async def serving(client: Client, run_id: str, submit: Submit) -> list[OrchestrationResult]:
    """The chat's runs, from the one with this id to the one that will answer. That one is begun if need be."""
    try:
        await client.run(run_id)
    except NotFound:
        return [await submit(run_id)]
    runs = [await submit(run_id)]  # which begins nothing, and refuses a key that was used for another chat
    while True:
        run, status = runs[-1], await runs[-1].status()
        # The id follows from the run's, so repeats that come together begin one run between them.
        next_id = f"run-{blake2b(run.run_id.encode(), digest_size=12).hexdigest()}"
        if status.state == "failed":
            if retried := await _retry_of(client, run):
                runs.append(retried)
                continue
            with suppress(RunConflict):
                return [*runs, await run.retry(run_id=next_id)]
            retried = await _retry_of(client, run)  # a person retried it just now, or has followed it up
            return [*runs, retried] if retried else runs
        # A cancelled run has no journal to go on from. A fork repeats its unfinished turns, tools and all.
        if status.stop_reason != ABANDONED or await _called_a_tool(runs):
            return runs
        with suppress(NotFound):
            runs.append(await client.run(next_id))
            continue
        try:
            return [*runs, await run.fork(run_id=next_id)]
        except RunConflict:  # it had not begun
            return [*runs, await submit(next_id)]


async def _retry_of(client: Client, run: OrchestrationResult) -> OrchestrationResult | None:
    after = None
    while True:
        page = await client.runs(conversation_id=run.conversation_id, after=after)
        for status in page.items:
            if status.retry_of == run.run_id:
                return await client.run(status.run_id)
        if not (after := page.next):
            return None


async def _called_a_tool(runs: list[OrchestrationResult]) -> bool:
    return any([event.type == "tool_call" for run in runs async for event in run.events()])
