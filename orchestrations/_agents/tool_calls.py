"""The tool calls of one model reply. Each is a step, refusals and errors too, so a replay hears what the model did."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from .._files import File, described, files_in
from .._messages import WHOLE_RESULT, ChatMessage, ToolCall
from .._models.text import clip, storable
from .._tools.base import BaseTool
from .._tools.results import JsonText
from .approvals import DENIED, NOT_REPEATED, Approval, NotAllowed
from .member import MemberTool
from .middleware import Middleware
from .tool_arguments import read_arguments
from .tool_files import keep_files, keep_whole
from .tool_tries import Tries
from .turn import AgentTurn, Delegation, Paused

_EDITED = "A person changed the arguments to"
_SURPRISES = ("Error:", DENIED, NOT_REPEATED, _EDITED)
_BYTES_PER_CHARACTER = 4  # at most, in UTF-8


class ToolResult(NamedTuple):
    text: str
    failed: bool = False
    is_json: bool = False
    """Whether the tool returned something other than text."""
    files: tuple[File, ...] = ()
    """References."""
    whole: str | None = None
    """If `text` is shortened, the id of the file that has all of it."""

    @property
    def surprising(self) -> bool:
        """Whether the call did not go as the model asked: it failed, was denied, or a person changed it."""
        return self.failed or self.text.startswith(_SURPRISES)


@dataclass(frozen=True, slots=True)
class ToolRunner:
    """Runs the calls of one turn."""

    turn: AgentTurn
    tools: Mapping[str, BaseTool | MemberTool]
    middleware: Sequence[Middleware]
    longest_result: int | None
    """None if code reads the results, not a model: they are then as the tools gave them."""

    async def run(self, step: str, calls: Sequence[ToolCall]) -> list[ToolResult]:
        """A result for every call. If one call pauses or fails the turn, the others finish first."""
        pending = [self._result(f"{step}.{index}", call) for index, call in enumerate(calls)]
        results = await asyncio.gather(*pending, return_exceptions=True) if pending[1:] else [await pending[0]]
        for result in sorted(results, key=lambda result: isinstance(result, Paused)):
            if isinstance(result, BaseException):
                raise result
        return [result for result in results if isinstance(result, ToolResult)]

    def messages(self, step: str, calls: Sequence[ToolCall], results: Sequence[ToolResult]) -> list[ChatMessage]:
        """Each names its turn and step, as the call's events do."""
        return [
            ChatMessage(
                role="tool",
                name=self.turn.view.agent,
                tool_call_id=call.id,
                content=result.text,
                files=result.files,
                metadata={"turn": self.turn.name, "step": f"{step}.{index}"}
                | ({WHOLE_RESULT: result.whole} if result.whole else {}),
            )
            for index, (call, result) in enumerate(zip(calls, results, strict=True))
        ]

    async def _result(self, step: str, call: ToolCall) -> ToolResult:
        if any(signal.name == call.name for signal in self.turn.signals):
            return ToolResult("Done.")
        recorded = await self.turn.step(step, partial(self._recorded, step, call))
        if isinstance(recorded, str):  # release 1.0 recorded the text alone
            return ToolResult(recorded)
        text, failed, is_json, *rest = recorded
        attached = rest[0] if rest else {}
        return ToolResult(text, failed, is_json, files_in(attached), attached.get(WHOLE_RESULT))

    async def _recorded(self, step: str, call: ToolCall) -> Any:
        outcome = await self._outcome(step, call)
        # Files are stored before the step that refers to them, so no crash leaves a reference without its data.
        files, problem = await keep_files(self.turn, step, call.name, outcome.files)
        whole, failed = (problem, True) if problem else (outcome.text, outcome.failed)
        text = self._fitted(whole)
        attached: dict[str, Any] = {}
        if self.longest_result is None and len(text) < len(whole):
            text, failed = f"{call.name} ran, but its result is too large to store: return a reference to it.", True
        elif len(text) < len(whole) and (kept := await keep_whole(self.turn, step, call.name, whole, text)):
            files.append(kept)
            attached[WHOLE_RESULT] = kept.id
        if files:
            attached["files"] = [described(file) for file in files]
        self.turn.emit("tool_result", text, tool=call.name, step=step, id=call.id, **attached)
        return text, failed, isinstance(whole, JsonText), *([attached] if attached else ())

    async def _outcome(self, step: str, call: ToolCall) -> ToolResult:
        tool = self.tools.get(call.name)
        if tool is None:
            known = ", ".join([*self.tools, *(signal.name for signal in self.turn.signals)]) or "none"
            return ToolResult(f"Error: you have no tool called {call.name!r}. Your tools are: {known}.", True)
        try:
            arguments = read_arguments(call)
            valid = tool._validate(arguments)
        except ValueError as problem:
            return ToolResult(f"Error: the arguments do not fit. {problem}", True)
        if isinstance(tool, MemberTool):
            if not self.turn.recorded(f"{step}.begun"):  # else the turn is being run again, to take the answer
                await self._begin(step, call, arguments)
            answer = self.turn.need(step, Delegation(member=tool.member.name, task=valid["task"]))
            text = f"{'' if answer.approve else 'Error: '}{answer.text or ''}"
            return ToolResult(text, not answer.approve, files=files_in(answer.arguments or {}))
        approval = Approval(self.turn, step, tool, arguments)
        try:
            await approval.obtain(valid)
        except NotAllowed as refusal:
            return ToolResult(str(refusal), True)
        if not any(
            need.startswith(f"{step}.wait.") for need in self.turn.answers or ()
        ):  # else it goes on after a wait
            await self._begin(step, call, approval.arguments)
        tries = Tries(self.turn, step, call, tool, approval.by)
        try:
            text = await tries.run(approval.arguments, self.middleware)
        except Paused:
            await approval.note_pause()
            raise
        if approval.edited and self.longest_result is not None:
            text = f"{_EDITED} {json.dumps(approval.arguments, ensure_ascii=False)}.\n{text}"
        # A middleware that withholds a result must not let its files through.
        return ToolResult(text, tries.failed, files=tuple(file for file in tries.files if file.id in text))

    async def _begin(self, step: str, call: ToolCall, arguments: dict[str, Any]) -> None:
        """The call is on record before it can have an effect, so no crash or cancel keeps it out of the transcript."""
        self.turn.emit("tool_call", tool=call.name, arguments=arguments, step=step, id=call.id)
        await self.turn.note(f"{step}.begun")

    def _fitted(self, result: str) -> str:
        """A result that could not be recorded would be paid for again."""
        text, allowed = (
            storable(clip(result, self.longest_result or len(result))),
            self.turn.runtime.limits.message_size // 2,
        )
        return text if len(text.encode()) <= allowed else clip(text, allowed // _BYTES_PER_CHARACTER)
