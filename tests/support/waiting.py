import asyncio
import inspect


async def eventually(check, timeout=60):
    """The first true result of `check`. For conditions that have no event to wait on."""
    async with asyncio.timeout(timeout):
        while True:
            result = check()
            if result := await result if inspect.isawaitable(result) else result:
                return result
            await asyncio.sleep(0.02)


async def next_event(run, type, *, after=None, **fields):
    """The run's first event of this type with these fields."""
    async with asyncio.timeout(60):
        async for event in run.events(after=after):
            if event.type == type and all(getattr(event, name) == value for name, value in fields.items()):
                return event
    raise AssertionError(f"The run ended without a {type} event: {await run.status()!r}")
