"""Storing the files of a tool's result. The tool has done its work, so a file that cannot be kept fails no turn."""

from collections.abc import Sequence

from runtime_core import LimitExceeded

from .._errors import NotFound
from .._files import File
from .._models.text import storable
from .turn import AgentTurn


async def keep_files(turn: AgentTurn, step: str, tool: str, files: Sequence[File]) -> tuple[list[File], str | None]:
    """References to the files; or else none, and what the model is told in place of the result."""
    try:
        return [await turn.files.keep(file) for file in files], None
    except (LimitExceeded, NotFound) as error:
        problem = f"{tool} ran, so do not call it again for this. Its result cannot be stored. {error}"
        turn.emit("warning", problem, tool=tool, step=step)
        return [], problem


async def keep_whole(turn: AgentTurn, step: str, tool: str, whole: str, sent: str) -> File | None:
    """A reference to a file with the whole text of a result, if the text that is `sent` lacks a part of it."""
    if (text := storable(whole)) == sent:
        return None
    try:
        return await turn.files.keep(File(data=text.encode(), media_type="text/plain", name=f"{tool}-result.txt"))
    except LimitExceeded as error:
        turn.emit("warning", f"Only the start and the end of the result are kept. {error}", tool=tool, step=step)
        return None
