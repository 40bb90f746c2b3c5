"""Putting a request to the person at the terminal."""

import asyncio
import json
import os
import select
import sys
import termios
from contextlib import suppress

from rich.text import Text

from orchestrations import Answer, OrchestrationResult, Request, RequestClosed

from .screen import Screen, command

_KEYBOARD_POLL = 0.05
_REQUEST_POLL = 1.0


def can_prompt() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())


def how_to_answer(request: Request) -> str:
    options = {"approval": "--approve (or --deny)", "input": "--text TEXT"}
    return f"{command('answer', request.run_id, request.id)} {options.get(request.kind, '--approve (or --text TEXT)')}"


async def is_open(run: OrchestrationResult, request: Request) -> bool:
    return any(each.id == request.id for each in (await run.status()).requests)


async def put_to_person(screen: Screen, run: OrchestrationResult, request: Request) -> None:
    """Returns once the request is closed, here or elsewhere. Ctrl-D raises `EOFError`, and leaves it open."""
    asking = asyncio.create_task(ask(screen, request))
    try:
        while not (await asyncio.wait([asking], timeout=_REQUEST_POLL))[0]:
            if not await is_open(run, request):
                termios.tcflush(sys.stdin, termios.TCIFLUSH)
                screen.print()
                raise RequestClosed
        await run.answer(request.id, **dict(asking.result()))
    except RequestClosed:
        screen.say(("The request was closed elsewhere first.", "yellow"))
    finally:
        asking.cancel()
        await asyncio.wait([asking])


async def ask(screen: Screen, request: Request) -> Answer:
    if request.kind == "input":
        while not (text := await read_line(screen, "Your reply:")):
            pass
        return Answer(text=text)
    # Keys that were pressed before the request was on the screen must not approve it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    edit = "[e]dit the arguments" if request.kind == "approval" else ""
    while True:
        choice = (await read_line(screen, f"Approve? [y]es, [n]o{edit and ', '}{edit}:")).lower()
        if choice in ("y", "yes"):
            return Answer(approve=True)
        if choice in ("n", "no") and edit:
            return Answer(approve=False, text=await read_line(screen, "Reason (optional):") or None)
        if choice in ("n", "no") and (text := await read_line(screen, "What should change?")):
            return Answer(text=text)
        if choice in ("e", "edit") and edit:
            with suppress(ValueError):
                arguments = json.loads(await read_line(screen, "All arguments, as a JSON object:"))
                if isinstance(arguments, dict):
                    return Answer(approve=True, arguments=arguments)
            screen.say(("That is not a JSON object.", "red"))


async def read_line(screen: Screen, prompt: str) -> str:
    screen.print(Text(prompt, "bold"), end=" ")
    # A thread in input() cannot be cancelled, and the loop's own reader would leave the terminal non-blocking.
    while not select.select([sys.stdin], [], [], 0)[0]:
        await asyncio.sleep(_KEYBOARD_POLL)
    if not (line := os.read(sys.stdin.fileno(), 65_536)):
        screen.print()
        raise EOFError
    return line.decode(sys.stdin.encoding, "replace").strip()


async def confirm(screen: Screen, question: str) -> bool:
    with suppress(EOFError):
        return (await read_line(screen, f"{question} [y/N]")).lower() in ("y", "yes")
    return False
