"""The base class of patterns."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypedDict, TypeVar, Unpack
from weakref import WeakKeyDictionary

from pydantic import BaseModel, JsonValue

from runtime_core import ConfigurationError, Runtime

from .._agents.member import Member
from .._budget import Budget
from .._messages import ChatMessage
from .._requests import Answer, Deadline, Request
from .actions import Action
from .team import Team

if TYPE_CHECKING:
    from .._runs.result import OrchestrationResult

S = TypeVar("S", bound=BaseModel)

Decision: TypeAlias = Action | Awaitable[Action]


class Options(TypedDict, total=False):
    """What every orchestration takes. The functions run in the process that calls `invoke`."""

    name: str
    description: str
    review: Iterable[str | Member]
    """Members whose replies a person accepts, or has redone."""
    deadline: Deadline
    """For the team's own requests: input, review and plan."""
    budget: Budget
    """For runs that are submitted without one."""
    input_transform: Callable[[Any], Any]
    output_transform: Callable[[Any], Any]
    agent_response_callback: Callable[[ChatMessage], Any]
    streaming_agent_response_callback: Callable[[ChatMessage, bool], Any]
    human_response_function: Callable[[Request], Any]


def name_of(member: str | Member) -> str:
    return member if isinstance(member, str) else member.name


class Orchestration(Member, ABC, Generic[S]):
    """A team and its pattern. The `on_` methods may be async, change `state` in place, and say what is next.

    One object serves any number of runs, on any coordinator, so all that a run must remember is in `state`.
    """

    def __init__(self, members: Iterable[Member], **options: Unpack[Options]) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"{type(self).__name__} has no option {', '.join(map(repr, sorted(unknown)))}.")
        default = type(self).__name__.removesuffix("Orchestration").lower() or "team"
        super().__init__(options.get("name") or default, options.get("description", ""))
        self.members = tuple(members)
        self._options = options
        self._review = [name_of(member) for member in options.get("review", ())]
        self._local: WeakKeyDictionary[Runtime, Any] = WeakKeyDictionary()
        if not self.members:
            raise ConfigurationError(f"The team {self.name!r} has no members.")
        for member in self.members:
            if not isinstance(member, Member):
                raise ConfigurationError(f"{member!r} cannot join {self.name!r}: members are agents or orchestrations.")
        self._check_members(self._review, "review")
        find_members([self], roots=False)

    @abstractmethod
    def initial_state(self) -> S:
        """A new run's state. Routes and limits that are copied into it stay as they were when the run began."""

    @abstractmethod
    def on_start(self, state: S, team: Team) -> Decision:
        """The task has joined the history."""

    def on_reply(self, state: S, reply: ChatMessage, team: Team) -> Decision:
        """The member of a `Speak` has spoken, and its messages have joined the history."""
        raise NotImplementedError(f"{type(self).__name__} returned Speak, so it needs on_reply.")

    def on_replies(self, state: S, replies: list[ChatMessage], team: Team) -> Decision:
        """All members of a `SpeakAll` have spoken. The replies are in their order."""
        raise NotImplementedError(f"{type(self).__name__} returned SpeakAll, so it needs on_replies.")

    def on_answer(self, state: S, answer: Answer, team: Team) -> Decision:
        """A person has answered an `Ask`."""
        raise NotImplementedError(f"{type(self).__name__} returned Ask, so it needs on_answer.")

    def edges(self) -> Sequence[tuple[str | None, str | None]]:
        """Who can follow whom, for drawing. None is the team itself."""
        return [edge for member in self.members for edge in ((None, member.name), (member.name, None))]

    async def invoke(
        self,
        task: Any,
        runtime: Runtime,
        *,
        run_id: str | None = None,
        conversation_id: str | None = None,
        history: Sequence[ChatMessage] = (),
        budget: Budget | None = None,
        metadata: Mapping[str, JsonValue] | None = None,
    ) -> "OrchestrationResult":
        """Start a run, and return at once. The callbacks among the options run while `get()` waits."""
        from .._runs.invoke import invoke

        return await invoke(
            self,
            task,
            runtime,
            run_id=run_id,
            conversation_id=conversation_id,
            history=history,
            budget=budget,
            metadata=metadata,
        )

    @cached_property
    def _state_type(self) -> type[S]:
        return type(self.initial_state())

    def _parts(self) -> Sequence[Member]:
        return self.members

    def _check_members(self, names: Iterable[str], option: str) -> None:
        known = [member.name for member in self.members]
        for name in names:
            if name not in known:
                raise ConfigurationError(
                    f"{option} names {name!r}, who is not in the team {self.name!r}: its members are {known}."
                )


MAX_DEPTH = 32


def find_members(teams: Iterable[Member], *, roots: bool = True) -> dict[str, Member]:
    """Everyone in these teams, at any depth, by name. Refuses what cannot work."""
    found: dict[str, Member] = {}

    def visit(member: Member, path: list[Member]) -> None:
        if member in path:
            raise ConfigurationError(f"A team contains itself: {' > '.join(each.name for each in [*path, member])}.")
        if len(path) > MAX_DEPTH:
            raise ConfigurationError(f"{member.name!r} is nested more than {MAX_DEPTH} deep in {path[0].name!r}.")
        if found.get(member.name) is member:
            return
        # While a team is being built, its subclass may not have set all that `_parts` reads.
        parts = member._parts() if path or roots or not isinstance(member, Orchestration) else member.members
        for part in parts:
            visit(part, [*path, member])
        if found.setdefault(member.name, member) is not member:
            raise ConfigurationError(f"Two different agents or teams are called {member.name!r}: rename one.")

    for team in teams:
        visit(team, [])
    return found
