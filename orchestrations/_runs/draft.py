"""One turn of a manager in the making. If a decision fails, its draft is thrown away whole."""

import os
import time
from typing import TYPE_CHECKING, Any

from runtime_core import CodeMissing, MessageContext, Runtime

from .._agents.member import Member
from .._messages import ChatMessage, Usage
from .._requests import Question, Request, check_answer
from . import events, names
from .state import Ending, OpenRequest, RunState
from .transcript import Entry, Transcripts
from .wire import Happened

if TYPE_CHECKING:
    from .app import App


class Draft:
    def __init__(
        self, app: "App", runtime: Runtime, ctx: MessageContext, transcripts: Transcripts, state: RunState
    ) -> None:
        self.app = app
        self.runtime = runtime
        self.ctx = ctx
        self.transcripts = transcripts
        self.state = state
        self.scope = names.scope_of(state.info.conversation_id)
        self.base = state.length, state.tip
        self.entries: list[Entry] = []
        self.events: list[dict[str, Any]] = []
        self.opened: dict[str, Request] = {}
        self.closed: list[str] = []
        self.abandoned: set[str] = set()
        """Frames whose members are to be interrupted."""
        self.charges: list[tuple[str, str, Usage]] = []
        self.forgotten: set[str] = set()
        self.outcome: dict[str, Any] = {}
        self.resumed: list[Happened] = []
        """What the failed run had held, for its retry to handle with `resumed_steps`."""
        self.resumed_steps: dict[str, bytes] = {}
        self.began = False
        self.before: dict[str, Any] | None = None
        """Where the conversation stood before the task, for a fork that replaces it."""
        self.ended = False
        self.checkpoint = False
        self.consultations = 0
        self._tip = os.urandom(6).hex()

    def member(self, name: str) -> Member:
        if name not in self.app._members:
            raise CodeMissing(f"The app {self.app.name!r} has no {name!r} in this version: deploy one that has.")
        return self.app._members[name]

    def say(self, frame: str, message: ChatMessage, to: str | None = None) -> None:
        self.entries.append(Entry(frame, to, self._tip, message))
        self.state.length += 1
        self.state.tip = self._tip

    async def transcript(self) -> list[Entry]:
        length, tip = self.base
        return (await self.transcripts.load(self.scope, length, tip))[:length] + self.entries

    def event(self, type: str, **fields: Any) -> None:
        self.events.append(events.entry(type, **fields))

    def charge(self, agent: str, usage: Usage) -> None:
        known = self.state.usage.get(agent)
        self.state.usage[agent] = known + usage if known else usage

    def ask(self, question: Question, frame: str, name: str, task: str | None = None, need: str = "") -> None:
        if question.deadline and question.deadline.default:
            check_answer(question.kind, question.deadline.default)
        id = names.digest(self.state.info.seed, name, need)
        self.state.requests[id] = OpenRequest(question=question, frame=frame, task=task, need=need)
        self.announce(id)

    def announce(self, id: str) -> None:
        info, asked = self.state.info, self.state.requests[id]
        team = self.state.frames[asked.frame].team
        request = Request(
            id=id, run_id=info.run_id, app=info.app, team=team, created=time.time(), **dict(asked.question)
        )
        self.opened[id] = request
        self.event("request", team=team, agent=request.agent, text=request.prompt, request=request.model_dump())

    def withdraw(self, id: str) -> None:
        self.opened.pop(id, None)
        self.closed.append(id)

    def end(self, ending: Ending) -> None:
        self.state.ending, self.ended = ending, True
        self.abandoned |= {task.frame for task in self.state.tasks.values() if task.message_id}
        for id in self.state.requests:
            self.withdraw(id)
        if ending.state != "failed":
            self.state.frames, self.state.tasks, self.state.requests = {}, {}, {}
