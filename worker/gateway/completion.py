"""A run's answer as a chat completion, whole or in chunks."""

import json
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Self

from orchestrations import MemberInfo, OrchestrationResult, RunCancelled

from .chat_bodies import usage_body
from .errors import Refusal
from .following import Follower, result_of
from .narration import Delta, Narration
from .repeats import REMEMBERED, ChatNote
from .streams import frame


class Completion:
    """The answer to one request. The last of `runs` gives it, and goes on from those before.

    A request with an idempotency key has no `note`. Its client can come back at any time, so its run is never stopped.
    """

    def __init__(self, runs: list[OrchestrationResult], model: str, note: ChatNote | None, *, attends: bool) -> None:
        *self._earlier, self._run = runs
        self._note = note
        self._attends = attends
        # Other requests are answered in the inbox.
        self._follower = Follower(self._run, stops_at=lambda request: request.kind == "input")
        self._head = {"id": self._run.run_id, "created": int(time.time()), "model": model}

    @classmethod
    async def of(cls, runs: list[OrchestrationResult], model: str, note: ChatNote | None) -> Self:
        # Repeats do not prolong the note of a cancelled run, or they would be refused without end.
        attends = note is not None and (await runs[-1].status()).state != "cancelled"
        return cls(runs, model, note, attends=attends)

    async def whole(self) -> dict[str, Any]:
        async with self._answering():
            await self._follower.wait()
            content, finish_reason = await self._answer()
            message = {"role": "assistant", "content": content}
            usage = await self._usage()
        choice = {"index": 0, "message": message, "finish_reason": finish_reason, "logprobs": None}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": usage}

    async def chunks(self, team: MemberInfo, with_usage: bool) -> AsyncGenerator[str]:
        head = {**self._head, "object": "chat.completion.chunk"}

        def chunk(delta: Delta, finish_reason: str | None = None) -> str:
            return frame(
                json.dumps({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})
            )

        async with self._answering():
            yield chunk({"role": "assistant", "content": ""})
            narration = Narration(team)
            for run in self._earlier:
                async for event in run.events():
                    if event.type in ("message", "tool_call"):  # not the text that broke off, nor closed requests
                        for delta in narration.on_event(event):
                            yield chunk(delta)
            async for event in self._follower.events():
                for delta in narration.on_event(event):
                    yield chunk(delta)
            content, finish_reason = await self._answer()
            for delta in narration.settle(content):
                yield chunk(delta)
            usage = await self._usage() if with_usage else None
        yield chunk({}, finish_reason)
        if usage:
            yield frame(json.dumps({**head, "choices": [], "usage": usage}))
        yield frame("[DONE]")

    @asynccontextmanager
    async def _answering(self) -> AsyncIterator[None]:
        """Surrounds the making of the answer. Unless the block ends well, the same request again is a repeat."""
        async with AsyncExitStack() as stack:
            # Nothing may be awaited before this. A client that left meanwhile would leave a run that is never stopped.
            if self._note and self._attends:
                await stack.enter_async_context(self._note.attending(self._run))
            yield
            if self._note:
                await self._note.answered()

    async def _answer(self) -> tuple[str, str]:
        """The content and the finish reason, once the follower has stopped."""
        if questions := self._follower.requests:
            # The user's reply will come with the whole chat, as a new run, so this one would wait for ever.
            await self._run.cancel()
            return questions[0].prompt, "stop"
        try:
            result = await result_of(self._run)
            return result.text, "length" if result.truncated else "stop"
        except RunCancelled as error:
            if question := next(iter(self._follower.unanswered.values()), None):
                return question.prompt, "stop"  # to a repeat of the request that got it
            wait = f", or wait {REMEMBERED:g} seconds" if self._note else ""
            advice = f"To run the team anew, tools included, send a new Idempotency-Key{wait}."
            raise Refusal(409, "run_cancelled", f"{error} {advice}") from None

    async def _usage(self) -> dict[str, Any]:
        return usage_body((await self._run.status()).usage)
