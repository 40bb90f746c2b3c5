"""Following one run to its end."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from pydantic_core import to_json

from orchestrations import ChatMessage, Event, OrchestrationResult, Request
from runtime_core import RetinueError

from ..exits import Exit, of_state
from .display import Display
from .prompts import can_prompt, how_to_answer, is_open, put_to_person
from .reports import outcome, print_end
from .screen import Screen, command, compact, print_json
from .waits import wait_notes

_STATUS_POLL = 1.0


async def attend(run: OrchestrationResult, *, detach: bool, json: bool, timeout: float | None) -> Exit:
    """What `submit`, `retry` and `fork` do with the run that they have started."""
    if detach:
        print_json(await outcome(run)) if json else print(run.run_id)
        return Exit.OK
    if not json:
        return await follow(run, Display(Screen()), timeout=timeout)
    code = await follow_silently(run, lambda event: None, timeout=timeout)
    print_json(await outcome(run))
    return code


async def follow(
    run: OrchestrationResult,
    display: Display,
    *,
    after: str | None = None,
    timeout: float | None = None,
    observe: Callable[[Event], None] = lambda event: None,
    lasting: bool = True,
) -> Exit:
    """Print the run as it happens, and prompt for its requests if there is a terminal.

    Args:
        lasting: Whether the run outlives this command, so that advice on rejoining it is of use.
    """
    screen, status, said = display.screen, await run.status(), set[int]()
    screen.say(("Run", "dim"), (run.run_id, "bold"), (f"of {status.app}.{status.orchestration}", "dim"))
    prompting, last_words = can_prompt(), None
    async with _attending(run, display.note, timeout, lasting, prompts=prompting):
        display.start()
        try:
            async for event in run.events(after=after):
                display.show(event)
                observe(event)
                if event.message:
                    said.add(hash(event.text))
                    last_words = event.text if event.agent == status.orchestration else None
                if event.request and await is_open(run, event.request):
                    prompting = await _attend_to(event.request, run, display, prompting)
        finally:
            display.stop()
    status = await run.status()
    if status.state == "completed":
        result = await run.get()
        parts = result if isinstance(result, list) else [result]
        shown = last_words in (result, to_json(result).decode())  # a workflow ends by saying its result
        if not shown and not all(isinstance(p, ChatMessage) and (hash(p.content) in said or p.error) for p in parts):
            display.note("Result", "bold")
            for part in parts:
                screen.block(str(part) if isinstance(part, ChatMessage | str) else compact(part))
    screen.print()
    print_end(screen, status, advise=lasting)
    return of_state(status.state)


async def follow_silently(
    run: OrchestrationResult, observe: Callable[[Event], None], *, after: str | None = None, timeout: float | None
) -> Exit:
    """Leaves standard output to the caller's JSON. What the run is waiting for goes to standard error."""
    errors = Screen(stderr=True)
    async with _attending(run, errors.say, timeout):
        async for event in run.events(after=after):
            observe(event)
            if event.request and await is_open(run, event.request):
                errors.say(f"Waiting for an answer: {how_to_answer(event.request)}")
    return of_state((await run.status()).state)


async def _attend_to(request: Request, run: OrchestrationResult, display: Display, prompting: bool) -> bool:
    """Returns whether to prompt for the next request too."""
    if prompting:
        with display.paused(), suppress(EOFError):
            await put_to_person(display.screen, run, request)
            return True
    display.screen.say(("Waiting for an answer:", "yellow"), how_to_answer(request))
    return False


@asynccontextmanager
async def _attending(
    run: OrchestrationResult,
    note: Callable[[str], None],
    timeout: float | None,
    lasting: bool = True,
    *,
    prompts: bool = False,
) -> AsyncIterator[None]:
    """Ends the body at the timeout, and meanwhile tells `note` what keeps the run from going on."""
    reporter = asyncio.create_task(_report_obstacles(run, note, prompts))
    try:
        async with asyncio.timeout(timeout) as limit:
            yield
    except TimeoutError:
        if not limit.expired():
            raise
    except asyncio.CancelledError:
        watch, cancel = command("watch", run.run_id), command("cancel", run.run_id)
        if lasting:
            errors = Screen(stderr=True)
            errors.print()
            errors.say(("The run goes on. Rejoin it with:", "dim"), watch)
            errors.say(("Or stop it with:", "dim"), cancel)
        raise
    finally:
        reporter.cancel()
        await asyncio.wait([reporter])


async def _report_obstacles(run: OrchestrationResult, note: Callable[[str], None], prompts: bool) -> None:
    told: list[str] = []
    while True:
        await asyncio.sleep(_STATUS_POLL)
        with suppress(RetinueError, BrokenPipeError):  # the reader of the events meets these too, and reports them
            status = await run.status()
            notes = [f"Waiting. {status.waiting_for}"] if status.waiting_for else []
            if not (prompts and status.requests):  # or they would land in the line that a person is typing
                notes += wait_notes(status)
            for each in notes:
                if each not in told:
                    note(each)
            told = notes
