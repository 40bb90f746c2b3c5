"""Getting people's permission for one tool call. Each question pauses the turn, which is later run again."""

import logging
from itertools import count
from typing import Any

from .. import _callables
from .._requests import Question
from .._tools.base import BaseTool
from .turn import AgentTurn

logger = logging.getLogger("retinue.tools")

DENIED = "This call was denied, and did not run."
NOT_REPEATED = "This call was interrupted and was not run again. It may or may not have taken effect."


class NotAllowed(Exception):
    """The call must not run. Its text is what the model is told."""


class Approval:
    """`arguments` are those that the call may run with, once `obtain` has returned: a person can change them."""

    def __init__(self, turn: AgentTurn, step: str, tool: BaseTool, arguments: dict[str, Any]) -> None:
        self.arguments = arguments
        self.edited = False
        self.by: str | None = None
        self._turn = turn
        self._step = step
        self._tool = tool
        self._try: int | None = None

    async def obtain(self, valid: dict[str, Any]) -> None:
        """Raises `NotAllowed` or `Paused`. `valid` are the arguments as the tool's own types."""
        turn, step, tool = self._turn, self._step, self._tool
        # An answer counts even if today's code would not have asked.
        if step in (turn.answers or ()) or await self._is_required(valid):
            caller = turn.view.agent.removesuffix(f".{tool.name}")  # for a tool's own agent, its workflow
            self._ask(step, f"May {caller} call {tool.name}?", DENIED)
        for number in () if tool.repeatable else count():
            if not turn.recorded(started := f"{step}.started.{number}"):
                self._try = number
                return await turn.note(started)
            if turn.recorded(f"{step}.paused.{number}"):
                continue
            prompt = f"A call of {tool.name} was interrupted, and may or may not have taken effect. Run it again?"
            self._ask(f"{step}.again.{number}", prompt, NOT_REPEATED)

    async def note_pause(self) -> None:
        """The tool waits for a signal. It will run again from the top, and that is no interruption to ask about."""
        if self._try is not None:
            await self._turn.note(f"{self._step}.paused.{self._try}")

    async def _is_required(self, valid: dict[str, Any]) -> bool:
        tool, predicate = self._tool, self._tool.requires_approval
        if not callable(predicate):
            return bool(predicate)

        async def decide() -> bool:
            try:
                return bool(await _callables.call(predicate, dict(valid)))
            except Exception:
                logger.warning("requires_approval of %r raised, so a person is asked", tool.name, exc_info=True)
                return True

        return await self._turn.step(f"{self._step}.asks", decide)

    def _ask(self, name: str, prompt: str, refusal: str) -> None:
        """The client checks an edit against the schema. What only the tool's own validators refuse is asked again."""
        tool, shown, refused = self._tool, prompt, None
        for number in count(1):
            question = Question(
                kind="approval",
                prompt=shown,
                tool=tool.name,
                arguments=self.arguments,
                parameters=tool.spec.parameters,
                deadline=tool.deadline,
            )
            answer = self._turn.need(name if number == 1 else f"{name}.edit.{number}", question)
            if not answer.approve:
                raise NotAllowed(f"{refusal} {answer.text or ''}".strip())
            self.by = answer.by
            if answer.arguments is None:
                return
            try:
                tool._validate(answer.arguments)
            except ValueError as problem:
                by_deadline = tool.deadline and tool.deadline.default == answer
                if by_deadline and answer.arguments == refused:  # it would give the same answer for ever
                    raise NotAllowed(f"Error: the arguments do not fit. {problem}") from None
                shown, refused = (
                    f"The edited arguments do not fit, so nothing ran ({problem}). {prompt}",
                    answer.arguments,
                )
            else:
                self.arguments, self.edited = answer.arguments, True
                return
