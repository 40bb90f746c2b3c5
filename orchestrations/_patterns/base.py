"""The base class of patterns."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypedDict, Unpack
from weakref import WeakKeyDictionary

from pydantic import BaseModel, JsonValue
from typing_extensions import TypeVar

from runtime_core import ConfigurationError, Runtime

from .._agents.member import Member
from .._budget import Budget
from .._callables import call
from .._messages import ChatMessage
from .._requests import Answer, Deadline, Request
from .actions import Action
from .team import Team
from .transforms import declared_types, read_output

if TYPE_CHECKING:
    from .._runs.result import OrchestrationResult

TIn = TypeVar("TIn", default=Any)
TOut = TypeVar("TOut", default=Any)
Choice = TypeVar("Choice", bound=str)

Decision: TypeAlias = Action | Awaitable[Action]


class Options(TypedDict, total=False):
    """What every orchestration takes. The functions run in the process that calls `invoke`."""

    name: str
    description: str
    review: Iterable[str | Member]
    """Members whose replies a person accepts, or has redone."""
    output_from: Iterable[str | Member]
    """Members whose replies, as a list, are the result instead of the pattern's own."""
    deltas: bool
    """Whether members' text is streamed as `delta` events. It is by default."""
    deadline: Deadline
    """For the team's own requests: input, review and plan."""
    budget: Budget
    """For runs that are submitted without one."""
    input_transform: Callable[[Any], Any]
    output_transform: Callable[[Any], Any]
    agent_response_callback: Callable[[ChatMessage], Any]
    streaming_agent_response_callback: Callable[[ChatMessage, bool], Any]
    human_response_function: Callable[[Request], Any] | Callable[[], Any]


Who: TypeAlias = str | Member


def names_of(given: Who | Iterable[Who]) -> list[str]:
    """Of one member or many, each given as itself or by its name."""
    many = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [name_of(each) for each in many]


def name_of(member: Who) -> str:
    if not isinstance(member, str | Member):
        raise ConfigurationError(f"Give a member or its name, not {member!r}.")
    return member if isinstance(member, str) else member.name


class Orchestration(Member, ABC, Generic[TIn, TOut]):
    """A team and its pattern. The `on_` methods may be async, change `state` in place, and say what is next.

    One object serves any number of runs, on any coordinator, so all that a run must remember is in `state`.
    With pydantic models as `TIn` and `TOut`, `invoke` takes the one, and `get` returns the other.
    """

    def __init__(self, members: Iterable[Member], **options: Unpack[Options]) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"{type(self).__name__} has no option {', '.join(map(repr, sorted(unknown)))}.")
        default = type(self).__name__.removesuffix("Orchestration").lower() or "team"
        super().__init__(options.get("name") or default, options.get("description", ""))
        if not isinstance(members, Iterable):
            raise ConfigurationError(f"The members of {self.name!r} are a list, such as [{members!r}].")
        self.members = tuple(members)
        _check_options(options)
        self._options = options
        if person := options.get("human_response_function"):
            options["human_response_function"] = _taking_request(person)
        self._local: WeakKeyDictionary[Runtime, Any] = WeakKeyDictionary()
        if not self.members:
            raise ConfigurationError(f"The team {self.name!r} has no members.")
        for member in self.members:
            if not isinstance(member, Member):
                raise ConfigurationError(f"{member!r} cannot join {self.name!r}: members are agents or orchestrations.")
        self._review = self._named(options.get("review") or (), "review")
        self._output_from = self._named(options.get("output_from") or (), "output_from")
        self._deltas = options.get("deltas", True)
        find_members([self], roots=False)

    @abstractmethod
    def initial_state(self) -> BaseModel:
        """A new run's state. Routes and limits that are copied into it stay as they were when the run began."""

    @abstractmethod
    def on_start(self, state: Any, team: Team) -> Decision:
        """The task has joined the history."""

    def on_reply(self, state: Any, reply: ChatMessage, team: Team) -> Decision:
        """The member of a `Speak` has spoken, and its messages have joined the history."""
        raise NotImplementedError(f"{type(self).__name__} returned Speak, so it needs on_reply.")

    def on_replies(self, state: Any, replies: list[ChatMessage], team: Team) -> Decision:
        """All members of a `SpeakAll` have spoken. The replies are in their order."""
        raise NotImplementedError(f"{type(self).__name__} returned SpeakAll, so it needs on_replies.")

    def on_answer(self, state: Any, answer: Answer, team: Team) -> Decision:
        """A person has answered an `Ask`."""
        raise NotImplementedError(f"{type(self).__name__} returned Ask, so it needs on_answer.")

    def edges(self) -> Sequence[tuple[str | None, str | None]]:
        """Who can follow whom, for drawing. None is the team itself."""
        return [edge for member in self.members for edge in ((None, member.name), (member.name, None))]

    def to_mermaid(self) -> str:
        """A Mermaid flowchart of the team, nested teams included."""
        from .._runs.app import describe_member
        from .drawing import draw

        return draw(self.name, {name: describe_member(member) for name, member in find_members([self]).items()})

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

        takes, gives = declared_types(self, Orchestration)
        if takes and isinstance(task, Mapping):
            task = takes.model_validate(task)
        if gives:
            self._options.setdefault("output_transform", partial(read_output, gives))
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
    def _state_type(self) -> type[BaseModel]:
        return type(self.initial_state())

    def _parts(self) -> Sequence[Member]:
        return self.members

    def _named(self, members: Who | Iterable[Who], option: str) -> list[str]:
        """The names of `members`, who must be in the team."""
        known = [member.name for member in self.members]
        names = names_of(members)
        for name in names:
            if name not in known:
                raise ConfigurationError(
                    f"{option} names {name!r}, who is not in the team {self.name!r}: its members are {known}."
                )
        return names

    def _distinct_names(self) -> list[str]:
        names = [member.name for member in self.members]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ConfigurationError(f"{twice[0]!r} is in the team {self.name!r} twice.")
        return names


def _check_options(options: Mapping[str, Any]) -> None:
    for option, value in options.items():
        if option.endswith(("_transform", "_callback", "_function")):
            check_function(option, value)
        elif (kind := {"deadline": Deadline, "budget": Budget}.get(option)) and not isinstance(value, kind | None):
            raise ConfigurationError(f"{option} is a {kind.__name__}(...), not {value!r}.")


def check_function(option: str, value: object) -> None:
    if value is not None and not callable(value):
        raise ConfigurationError(f"{option} is a function, not {value!r}.")


def _taking_request(person: Callable[..., Any]) -> Callable[[Request], Any]:
    """Semantic Kernel's function takes no argument. It cannot see a request, so it answers only those for input."""
    if inspect.signature(person).parameters:
        return person

    async def answer(request: Request) -> Any:
        return await call(person) if request.kind == "input" else None

    return answer


def check_limit(option: str, value: int) -> int:
    if not isinstance(value, int) or value < 1:
        raise ConfigurationError(f"{option} is a whole number of 1 or more, not {value!r}.")
    return value


def check_choice(option: str, value: Choice, *choices: str) -> Choice:
    if value not in choices:
        raise ConfigurationError(f"{option} is one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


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
            way_out = "give one another name=" if isinstance(member, Orchestration) else "rename one"
            raise ConfigurationError(f"Two different agents or teams are called {member.name!r}: {way_out}.")

    for team in teams:
        visit(team, [])
    return found
