"""Conversations whose first run is cancelled or fails, perhaps is retried, and is then followed up."""

import asyncio
import random
from collections import Counter
from contextlib import aclosing, suppress

from orchestrations import RequestClosed, RunCancelled, RunFailed
from runtime_core import RetinueError

# How many events and model calls a whole run has, about. The teams that pay come up more often.
LENGTHS = {"sequential": (11, 3), "concurrent": (22, 5), "chat": (15, 6), "handoff": (17, 3), "magentic": (18, 9)}
LENGTHS |= {"workflow": (32, 7), "graph": (21, 6)}
PATTERNS = [*LENGTHS, *["concurrent", "handoff"] * 2, "workflow"]


async def read_back(client, runs):
    """What Retinue says of a conversation whose runs have all ended."""
    export = await client.export_conversation(runs[0].conversation_id)
    transcripts = {run.run_id: [each.model_dump(mode="json") for each in await run.transcript()] for run in runs}
    retried = {status["retry_of"] for status in export["runs"]}  # a retry's usage includes theirs
    usage = sum(status["usage"]["model_calls"] for status in export["runs"] if status["run_id"] not in retried)
    return {"export": export["transcript"], "transcripts": transcripts, "model_calls": usage, "runs": export["runs"]}


async def send_signal(run, event):
    """Every other workflow gets its signal early, during its map, and then again and again under the same id."""
    early = int(run.conversation_id.partition("-")[2]) % 2
    if event.type == "progress" and (early or "map" not in event.data):
        await run.signal("cleared", "It has cleared.", id="only")


async def approve_until(run, stop=lambda event: False):
    """Follows the run to its end, or to the first event for which `stop` is true."""
    async with aclosing(run.events()) as events:
        async for event in events:
            if stop(event):
                return
            await send_signal(run, event)
            if event.request:
                with suppress(RequestClosed):
                    await run.answer(event.request.id, approve=True)


async def ending_of(run):
    with suppress(RunFailed, RunCancelled):
        await run.get()
    return (await run.status()).state


class CutShort:
    """Adds such conversations to a `Load`. `counts` says what became of their runs."""

    def __init__(self, load, model, seed):
        self.begun = 0
        self.counts = Counter()
        self._load = load
        self._model = model
        self._random = random.Random(seed)

    async def one(self):
        pattern = PATTERNS[self.begun % len(PATTERNS)]
        events, calls = LENGTHS[pattern]
        cancel_at = self._random.randrange(events)
        seen = iter(range(10**6))

        def cancel(event):
            return next(seen) >= cancel_at

        fail_after = self._random.randrange(calls)
        plans = [
            {"cancel": cancel},
            {"fail_after": fail_after},
            {"fail_after": fail_after, "retry": True},
            {"cancel": cancel},
            {"fail_after": fail_after, "retry": True, "cancel": cancel},
        ]
        await self.play(pattern, **plans[self.begun % len(plans)])

    async def play(self, pattern, *, fail_after=None, retry=False, cancel=None):
        """The model answers `fail_after` calls. The last try is cancelled at the first event that `cancel` picks."""
        id, load = f"cut-{self.begun}", self._load
        self.begun += 1
        try:
            async with asyncio.timeout(load.patience):
                runs = await self._play(id, pattern, fail_after, retry, cancel)
                load.conversations[id] = await read_back(load.client, runs)
        except (RetinueError, TimeoutError) as error:
            load.problems.append(f"{id}: {error!r}")

    async def _play(self, id, pattern, fail_after, retry, cancel):
        client = self._load.client
        if fail_after is not None:
            self._model.allowances[id] = fail_after
        runs = [await client.submit(pattern, f"Do {id}.", run_id=id, tenant="bolt")]
        if fail_after is not None:
            await approve_until(runs[0])
            del self._model.allowances[id]
            if await ending_of(runs[0]) == "failed":
                self.counts["failed"] += 1
                if retry:
                    runs.append(await runs[0].retry(run_id=f"{id}.retry"))
                    self.counts["retried"] += 1
        last, cancelled = runs[-1], False
        if cancel:
            await approve_until(last, cancel)
            await asyncio.sleep(self._random.choice([0, 0.01, 0.03]))
            cancelled = await last.cancel()
            self.counts["cancelled"] += cancelled
        else:
            await approve_until(last)
        # After a cancel it does not wait for the run's end, so results may still be on their way.
        runs.append(await client.submit(pattern, f"Any news of {id}?", run_id=f"{id}.again", conversation_id=id))
        await approve_until(runs[-1])
        await runs[-1].get()
        expected = "cancelled" if cancelled else "failed" if last is runs[0] and fail_after is not None else "completed"
        # A run may need fewer calls than the model allows it.
        if (state := await ending_of(last)) != expected and (state, expected) != ("completed", "failed"):
            self._load.problems.append(f"{last.run_id}: it is {state}, and should be {expected}")
        return runs
