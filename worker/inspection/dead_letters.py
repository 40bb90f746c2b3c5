"""Reading dead letters, and closing them."""

from datetime import datetime
from typing import Any

from orchestrations import NotFound
from runtime_core import DeadLetter, RetinueError, Runtime, SerializationError

from ..console.screen import Screen, point_to_next_page
from ..terminal import one_line, printable
from .output import print_json

_ERROR_WIDTH = 100


async def list_letters(runtime: Runtime, type: str | None, after: str | None, limit: int, json: bool) -> None:
    page = await runtime.store.dead_letters(type=type, after=after, limit=limit)
    if json:
        return print_json({"items": [_fields(letter) for letter in page.items], "next": page.next})
    if page.items:
        Screen().table(("ID", "TIME", "ACTOR", "MESSAGE", "ERROR"), map(_row, page.items))
    else:
        print("There are no dead letters.")
    point_to_next_page(page.next)


async def show_letter(runtime: Runtime, id: str, json: bool) -> None:
    letter = await runtime.store.dead_letter(id)
    if letter is None:
        raise _unknown(id)
    if json:
        return print_json(_fields(letter))
    shown = _fields(letter) | {"time": _time(letter)}
    message = shown.pop("message")
    for name, value in shown.items():
        print(f"{name:14}{one_line(str(value))}")
    print(f"{'message':14}{printable(repr(message))}")


async def close_letters(
    runtime: Runtime, ids: list[str] | None, type: str | None, json: bool, *, redrive: bool
) -> None:
    """Without `ids`, all that exist now. One that cannot be closed does not hold up the others."""
    close = runtime.store.redrive if redrive else runtime.store.drop_dead_letter
    closed: list[str] = []
    errors: list[RetinueError] = []
    for id in dict.fromkeys(ids or await _all_ids(runtime, type)):
        try:
            if await close(id):
                closed.append(id)
            elif ids:
                errors.append(_unknown(id))
        except SerializationError as error:
            errors.append(error)
    if json:
        print_json({"redriven" if redrive else "dropped": closed})
    else:
        print(f"{'Redrove' if redrive else 'Dropped'} {len(closed)} dead letter{'' if len(closed) == 1 else 's'}.")
    if errors:
        raise RetinueError(f"{errors[0]} So it is with {len(errors) - 1} more.") if errors[1:] else errors[0]


async def _all_ids(runtime: Runtime, type: str | None) -> list[str]:
    # Listed first, or a message that fails again at once would be redriven for ever.
    ids: list[str] = []
    after = None
    while True:
        page = await runtime.store.dead_letters(type=type, after=after)
        ids += [letter.id for letter in page.items]
        if not (after := page.next):
            return ids


def _unknown(id: str) -> NotFound:
    return NotFound(f"There is no dead letter {id!r}: `retinue dead-letters` lists them.")


def _fields(letter: DeadLetter) -> dict[str, Any]:
    names = ("message_type", "message", "error", "failures", "crashes", "time")
    return {"id": letter.id, "actor": str(letter.actor)} | {name: getattr(letter, name) for name in names}


def _row(letter: DeadLetter) -> tuple[object, ...]:
    return letter.id, _time(letter), letter.actor, letter.message_type, letter.error[:_ERROR_WIDTH]


def _time(letter: DeadLetter) -> str:
    return f"{datetime.fromtimestamp(letter.time):%Y-%m-%d %H:%M:%S}"
