"""The `Team` that a pattern is given."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel, JsonValue

from .._agents.chat import ChatAgent
from .._agents.turn import AgentTurn
from .._agents.view import Line, View
from .._messages import ChatMessage
from .._models.output import parse_output
from .._models.protocol import Model
from .draft import Draft
from .events import Emitter, public
from .transcript import Span, select


class RunningTeam:
    def __init__(self, draft: Draft, frame_id: str) -> None:
        self._draft = draft
        self._id = frame_id
        self._frame = draft.state.frames[frame_id]

    @property
    def members(self) -> Mapping[str, str]:
        known = self._draft.app._members
        return {name: known[name].description if name in known else "" for name in self._frame.members}

    def spans(self, viewer: str | None) -> list[Span]:
        return [*self._frame.inherited, Span(self._id, self._frame.start, self._draft.state.length, viewer)]

    async def history(self) -> Sequence[ChatMessage]:
        return tuple(View("", select(await self._draft.transcript(), self.spans(None)), "none").messages())

    def say(self, message: ChatMessage, *, to: str | None = None) -> None:
        self._draft.say(self._id, message, to)
        data = {"to": to} if to else None
        self._draft.event("message", team=self._frame.team, agent=message.name, message=public(message), data=data)

    def forget(self) -> None:
        self._frame.inherited, self._frame.start = [], self._draft.state.length

    def emit(self, type: str, text: str = "", /, **data: JsonValue) -> None:
        self._draft.event(type, team=self._frame.team, text=text, data=data)

    async def consult(
        self,
        advisor: Model | ChatAgent,
        messages: Sequence[ChatMessage],
        *,
        output_type: type[BaseModel] | None = None,
        check: Callable[[Any], object] | None = None,
    ) -> Any:
        draft, state, team = self._draft, self._draft.state, self._frame.team
        agent = advisor if isinstance(advisor, ChatAgent) else ChatAgent(team, model=advisor)
        draft.consultations += 1
        name = f"{self._id}.{self._frame.turns}m{draft.consultations}".lstrip(".")
        turn = AgentTurn(
            runtime=draft.runtime,
            ctx=draft.ctx,
            run_id=state.info.run_id,
            scope=draft.scope,
            place=f"{state.info.seed}/{name}",
            view=View(agent.name, [Line(message) for message in messages]),
            metadata=state.metadata,
            # A manager's deliberation is no message, so viewers get none of its text.
            emit=Emitter(draft.ctx, draft.scope, state.info.run_id, team, agent.name, name, deltas=False),
            output_type=output_type,
            check_output=check,
            budget=state.budget,
            spent=state.spent(),
            paid=state.paid,
            prefix=f"{name}/",
            forgotten=draft.forgotten,
        )
        try:
            reply = (await agent._respond(turn))[-1]
        finally:
            for step, usage in turn.charges.items():
                draft.charge(agent.name, usage)
                draft.charges.append((step, agent.name, usage))
        return parse_output(reply.content, output_type) if output_type else reply
