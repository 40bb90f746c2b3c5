"""Members are the nodes of a graph, and its edges say who gets whose reply."""

from collections.abc import Iterable, Sequence
from typing import Literal, Unpack

from pydantic import BaseModel

from runtime_core import ConfigurationError

from .._agents.member import Member
from .._callables import call
from .._errors import StepFailed
from .._messages import ChatMessage
from .actions import Done, Finish, Speak, Step, Steps
from .base import Orchestration, TIn, TOut
from .graph_edges import Edge, check_graph, reached_from
from .options import Options, check_choice
from .team import Team


class GraphState(BaseModel):
    """An edge is known by its `repr`."""

    running: dict[str, str]
    """The member of each open step."""
    started: int = 0
    followed: dict[str, int] = {}
    at_joins: dict[str, dict[str, list[ChatMessage]]] = {}
    """For each join, the replies that wait there, by source."""
    results: dict[str, list[ChatMessage]] = {}
    """The replies that no edge took further, by member."""
    limited: bool = False


class GraphOrchestration(Orchestration[TIn, TOut]):
    """The result is the reply that no edge takes further, or a list if there are several.

    Args:
        start: Who gets the task. By default, the source of the first edge.
        context: What a member sees: the task and the `"incoming"` replies, or `"all"` of the history.
    """

    def __init__(
        self,
        edges: Iterable[Edge],
        *,
        start: Member | Iterable[Member] | None = None,
        context: Literal["incoming", "all"] = "incoming",
        **options: Unpack[Options],
    ) -> None:
        self._edges = list(edges) if isinstance(edges, Iterable) else []
        if not self._edges or not all(isinstance(each, Edge) for each in self._edges):
            raise ConfigurationError("A graph takes a list of edges, such as [Edge(writer, editor)].")
        super().__init__(dict.fromkeys(member for edge in self._edges for member in edge._members), **options)
        self._start = self._named(start, "start") if start else self._edges[0]._sources
        self._context = check_choice("context", context, "incoming", "all")
        check_graph(self.name, self._start, self._edges)

    def initial_state(self) -> GraphState:
        return GraphState(running={})

    async def on_start(self, state: GraphState, team: Team) -> Steps:
        return Steps(await self._begin(state, self._start, [], team))

    async def on_done(self, state: GraphState, done: Done, team: Team) -> Steps | Finish:
        if done.error:
            raise StepFailed(done.error)
        source, steps, taken, loops = state.running.pop(done.key), dict[str, Step](), False, False
        edges = [each for each in self._edges if source in each._sources]
        joins = [each for each in edges if len(each._sources) > 1]
        for edge in sorted(edges, key=lambda each: (each._otherwise, each in joins)):
            if edge in joins:
                if not loops:
                    state.at_joins.setdefault(repr(edge), {}).setdefault(source, []).append(done.value)
                taken = True
            elif not (taken and edge._otherwise) and await self._follows(state, edge, done.value, team):
                steps |= await self._begin(state, edge._targets, [done.value], team)
                others = [each for each in self._edges if each not in joins]
                taken, loops = True, loops or (bool(joins) and source in reached_from(edge._targets, others))
        if not taken:
            state.results.setdefault(source, []).append(done.value)
        while join := self._next_join(state):
            steps |= await self._join(state, join, team)
        return Steps(steps) if state.running else self._finish(state)

    def edges(self) -> Sequence[tuple[str | None, str | None]]:
        inner = [(source, target) for edge in self._edges for source in edge._sources for target in edge._targets]
        ends = [(member.name, None) for member in self.members if all(source != member.name for source, _ in inner)]
        return [*((None, name) for name in self._start), *inner, *ends]

    async def _follows(self, state: GraphState, edge: Edge, reply: ChatMessage, team: Team) -> bool:
        if edge._when and not await call(edge._when, reply):
            return False
        times = state.followed.get(repr(edge), 0)
        if edge._max_times is not None and times >= edge._max_times:
            team.emit("warning", f"The edge {edge} has been followed {times} times, which is its limit.")
            state.limited = True
            return False
        state.followed[repr(edge)] = times + 1
        return True

    async def _begin(
        self, state: GraphState, members: Sequence[str], incoming: list[ChatMessage], team: Team
    ) -> dict[str, Step]:
        messages = None if self._context == "all" else [*await team.task(), *incoming]
        steps: dict[str, Step] = {}
        for member in members:
            state.started += 1
            state.running[str(state.started)], steps[str(state.started)] = member, Speak(member, messages=messages)
        return steps

    def _next_join(self, state: GraphState) -> Edge | None:
        """One that has all its replies, or whose missing sources nothing at work or at another join leads to."""
        joins = [edge for edge in self._edges if repr(edge) in state.at_joins]
        for join in joins:
            others = [edge for edge in self._edges if edge is not join]
            to_come = [
                *state.running.values(),
                *(target for edge in joins if edge is not join for target in edge._targets),
            ]
            if reached_from(to_come, others).isdisjoint(set(join._sources) - state.at_joins[repr(join)].keys()):
                return join
        return joins[0] if joins and not state.running else None  # joins in one loop would wait for each other

    async def _join(self, state: GraphState, join: Edge, team: Team) -> dict[str, Step]:
        waiting = state.at_joins.pop(repr(join))
        replies = {source: waiting[source].pop(0) for source in join._sources if source in waiting}
        if rest := {source: later for source, later in waiting.items() if later}:
            state.at_joins[repr(join)] = rest
        if await self._follows(state, join, [*replies.values()][-1], team):
            return await self._begin(state, join._targets, [*replies.values()], team)
        for source, reply in replies.items():
            state.results.setdefault(source, []).append(reply)
        return {}

    def _finish(self, state: GraphState) -> Finish:
        order = [member.name for member in self.members]  # so that the result does not depend on who was fastest
        names = sorted(state.results, key=lambda name: order.index(name) if name in order else len(order))
        results = [reply for name in names for reply in state.results[name]]
        return Finish(results[0] if len(results) == 1 else results, "max_times" if state.limited else "completed")
