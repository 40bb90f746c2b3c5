"""The base class of patterns."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeAlias, Unpack
from weakref import WeakKeyDictionary

from pydantic import BaseModel, JsonValue, TypeAdapter
from typing_extensions import TypeVar

from runtime_core import ConfigurationError, Runtime

from .._agents.member import Member, MemberInfo
from .._agents.tool_agent import tool_agents
from .._budget import Budget
from .._messages import ChatMessage
from .._requests import Answer, Request
from .._tenants import Priority
from .actions import Action, Done
from .drawing import draw
from .members import Who, check_new_team, find_members, names_of
from .options import Options, check_options, taking_request
from .team import Team
from .typed import declared_types, read_output, schemas_of

if TYPE_CHECKING:
    from .._runs.hosting.invoke import OrchestrationResult

TIn = TypeVar("TIn", default=Any)
TOut = TypeVar("TOut", default=Any)

NextAction: TypeAlias = Action | Awaitable[Action]
ReadTranscript: TypeAlias = Callable[[], Awaitable[Sequence[ChatMessage]]]


class Orchestration(Member, ABC, Generic[TIn, TOut]):
    """A team and its pattern. The `on_` methods may be async, change `state` in place, and say what is next.

    One object serves any number of runs, on any coordinator, so all that a run must remember is in `state`.
    With pydantic models as `TIn` and `TOut`, `invoke` takes the one, and `get` returns the other.
    `tools` are for the pattern's own `Call` steps.
    """

    _needs_members: ClassVar[bool] = True

    def __init__(
        self, members: Iterable[Member], *, tools: Iterable[Callable[..., Any]] = (), **options: Unpack[Options]
    ) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"{type(self).__name__} has no option {', '.join(map(repr, sorted(unknown)))}.")
        default = type(self).__name__.removesuffix("Orchestration").lower() or "team"
        super().__init__(options.get("name") or default, options.get("description", ""))
        if not isinstance(members, Iterable):
            raise ConfigurationError(f"The members of {self.name!r} are a list, such as [{members!r}].")
        self.members = tuple(members)
        check_options(options)
        self._options = options
        if person := options.get("human_response_function"):
            options["human_response_function"] = taking_request(person)
        self._local: WeakKeyDictionary[Runtime, Any] = WeakKeyDictionary()
        self._tool_agents = tool_agents(self.name, tools)
        if not self.members and self._needs_members:
            raise ConfigurationError(f"The team {self.name!r} has no members.")
        for member in self.members:
            if not isinstance(member, Member):
                raise ConfigurationError(f"{member!r} cannot join {self.name!r}: members are agents or orchestrations.")
        self._review = self._named(options.get("review") or (), "review")
        self._output_from = self._named(options.get("output_from") or (), "output_from")
        self._deltas = options.get("deltas", True)
        check_new_team(self, self.members)

    @abstractmethod
    def initial_state(self) -> BaseModel:
        """A new run's state. Routes and limits that are copied into it stay as they were when the run began."""

    @abstractmethod
    def on_start(self, state: Any, team: Team) -> NextAction:
        """The task has joined the history."""

    def on_reply(self, state: Any, reply: ChatMessage, team: Team) -> NextAction:
        """The member of a `Speak` has spoken, and its messages have joined the history."""
        raise NotImplementedError(f"{type(self).__name__} returned Speak, so it needs on_reply.")

    def on_replies(self, state: Any, replies: list[ChatMessage], team: Team) -> NextAction:
        """All members of a `SpeakAll` have spoken. The replies are in their order."""
        raise NotImplementedError(f"{type(self).__name__} returned SpeakAll, so it needs on_replies.")

    def on_answer(self, state: Any, answer: Answer, team: Team) -> NextAction:
        """A person has answered an `Ask`."""
        raise NotImplementedError(f"{type(self).__name__} returned Ask, so it needs on_answer.")

    def on_done(self, state: Any, done: Done, team: Team) -> NextAction:
        """One step of a `Steps` has ended. A member's messages have joined the history."""
        raise NotImplementedError(f"{type(self).__name__} returned Steps, so it needs on_done.")

    def edges(self) -> Sequence[tuple[str | None, str | None]]:
        """Who can follow whom, for drawing. None is the team itself."""
        return [
            edge
            for member in (*self.members, *self._tool_agents.values())
            for edge in ((None, member.name), (member.name, None))
        ]

    def to_mermaid(self) -> str:
        """A Mermaid flowchart of the team, nested teams included."""
        return draw(self.name, {name: member._info() for name, member in find_members([self]).items()})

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
        tenant: str | None = None,
        tags: Mapping[str, str] | None = None,
        priority: Priority = "normal",
        if_busy: Literal["reject", "queue", "interrupt"] = "reject",
        delay: float = 0.0,
    ) -> "OrchestrationResult":
        """Start a run, and return at once. The callbacks among the options run while `get()` waits."""
        from .._runs.hosting.invoke import invoke

        takes, _ = self._types()
        if takes and isinstance(task, Mapping):
            task = TypeAdapter(takes).validate_python(task)
        return await invoke(
            self,
            task,
            runtime,
            run_id=run_id,
            conversation_id=conversation_id,
            history=history,
            budget=budget,
            metadata=metadata,
            tenant=tenant,
            tags=tags,
            priority=priority,
            if_busy=if_busy,
            delay=delay,
        )

    @cached_property
    def _state_type(self) -> type[BaseModel]:
        return type(self.initial_state())

    def _parts(self) -> Sequence[Member]:
        return (*self.members, *self._tool_agents.values())

    def _info(self) -> MemberInfo:
        return super()._info().model_copy(update={"edges": list(self.edges()), **schemas_of(*self._types())})

    def _types(self) -> tuple[Any, Any]:
        """The types of its task and of its result. None stands for text or messages."""
        return declared_types(self, Orchestration)

    def _output_transform(self) -> Callable[[Any], Any] | None:
        _, gives = self._types()
        return self._options.get("output_transform") or (partial(read_output, gives) if gives else None)

    def _transforms(self) -> list[str]:
        """The names of the options that change a task or a result, which only `invoke` applies."""
        return [name for name in ("input_transform", "output_transform") if self._options.get(name)]

    def _human_response(self, transcript: ReadTranscript) -> Callable[[Request], Any] | None:
        """The function that answers a run's requests in the process that called `invoke`, if there is one."""
        person: Callable[..., Any] | None = self._options.get("human_response_function")
        return person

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
