"""`@workflow`: an async function as an orchestration."""

import inspect
import typing
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeAlias, Unpack, overload

from pydantic import BaseModel

from runtime_core import ConfigurationError, RetinueError

from ..._agents.member import Member
from ..._errors import StepFailed
from ..._files import File
from ..._messages import ChatMessage
from ..actions import Done, Finish, Steps
from ..base import Orchestration
from ..history import ChatHistory
from ..options import Options
from ..team import RecordingTeam, Team
from ..typed import as_reply, read_as, type_name
from .execution import Execution
from .flow import Flow
from .replay import advance

Function: TypeAlias = Callable[[Flow, Any], Coroutine[Any, Any, Any]]


class WorkflowState(BaseModel):
    """The function's own variables are its state. This only tells a workflow's run from another pattern's."""

    workflow: bool


class Workflow(Orchestration[Any, Any]):
    """Each hook runs the function up to its next steps."""

    _needs_members = False

    def __init__(
        self, fn: Function, members: Iterable[Member], tools: Iterable[Callable[..., Any]], options: Options
    ) -> None:
        if not inspect.iscoroutinefunction(fn) or not _takes_two(fn):
            raise ConfigurationError(f"Write the workflow {fn!r} as `async def name(flow, task)`.")
        named: Options = {"name": fn.__name__, "description": inspect.getdoc(fn) or "", **options}
        super().__init__(members, tools=tools, **named)
        self._fn = fn
        try:
            hints = typing.get_type_hints(fn)
        except NameError as error:
            raise ConfigurationError(f"A type of the workflow {self.name!r} is unknown ({error}): import it.") from None
        self._task_type = hints.get(list(inspect.signature(fn).parameters)[1], str)
        self._result_type = hints.get("return", str)

    def initial_state(self) -> WorkflowState:
        return WorkflowState(workflow=True)

    async def on_start(self, state: WorkflowState, team: Team) -> Steps | Finish:
        return await self._advance(typing.cast(RecordingTeam, team), None)

    async def on_done(self, state: WorkflowState, done: Done, team: Team) -> Steps | Finish:
        return await self._advance(typing.cast(RecordingTeam, team), done)

    def edges(self) -> Sequence[tuple[str | None, str | None]]:
        return super().edges() or [(None, None)]

    def _types(self) -> tuple[Any, Any]:
        takes, gives = (None if _is_text_or_messages(each) else each for each in (self._task_type, self._result_type))
        return takes, gives

    async def _advance(self, team: RecordingTeam, done: Done | None) -> Steps | Finish:
        async def begin() -> Callable[[Execution], Coroutine[Any, Any, Any]]:
            task, members, metadata = await self._task(team), [each.name for each in self.members], dict(team.metadata)
            if done is None and not self._takes_messages() and any(message.files for message in task):
                team.emit("warning", f"{self.name!r} does not get its task's files: type its task as ChatMessage.")
            return lambda execution: self._run(Flow(execution, members, self._tool_agents, metadata), task)

        execution, progress = await advance(self.name, team.recording, begin, done, team.now(), team.files)
        for text, data in progress.events:
            team.emit("progress", text, **data)
        if not execution.main.done():
            return Steps(progress.started, cancel=progress.cancelled)
        if execution.main.cancelled():
            raise RetinueError("The workflow's function let a CancelledError out: catch it where it cancels a task.")
        result = execution.main.result()
        if result is not None and not isinstance(result, ChatMessage):  # so that a follow-up sees the answer
            [said] = await team.files.with_references([as_reply(self.name, result)])
            team.say(said)
            result = said if isinstance(result, File) else result
        return Finish(result)

    async def _run(self, flow: Flow, task: Sequence[ChatMessage]) -> Any:
        try:
            return await self._fn(flow, self._typed(task))
        except SystemExit as error:
            raise RetinueError(f"The workflow's function exited with {error.code!r}.") from None
        except ExceptionGroup as group:
            if (first := _first(group)) and isinstance(first, StepFailed):
                raise first from None
            raise

    async def _task(self, team: RecordingTeam) -> Sequence[ChatMessage]:
        task = await (team.opening_history() if _is_messages(self._task_type) else team.task())
        return await team.files.with_data(task) if self._takes_messages() else task

    def _takes_messages(self) -> bool:
        return _is_messages(self._task_type) or self._task_type is ChatMessage

    def _typed(self, task: Sequence[ChatMessage]) -> Any:
        kind, text = self._task_type, "\n\n".join(message.content for message in task)
        if _is_messages(kind):
            return ChatHistory(task) if kind is ChatHistory else list(task)
        if kind is ChatMessage:
            return task[-1] if task else ChatMessage()
        try:
            return text if kind in (str, Any) else read_as(kind, text)
        except ValueError as problem:
            raise ConfigurationError(f"The task of {self.name!r} does not fit {type_name(kind)}: {problem}.") from None


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _takes_two(fn: Callable[..., Any]) -> bool:
    parameters = list(inspect.signature(fn).parameters.values())
    return len(parameters) >= 2 and all(each.default is not each.empty for each in parameters[2:])


def _is_messages(kind: Any) -> bool:
    return kind is ChatHistory or (typing.get_origin(kind) is not None and typing.get_args(kind)[:1] == (ChatMessage,))


def _is_text_or_messages(kind: Any) -> bool:
    return kind in (str, Any, ChatMessage, type(None)) or _is_messages(kind)


@overload
def workflow(fn: Function, /) -> Orchestration[Any, Any]: ...


@overload
def workflow(
    *, members: Iterable[Member] = (), tools: Iterable[Callable[..., Any]] = (), **options: Unpack[Options]
) -> Callable[[Function], Orchestration[Any, Any]]: ...


def workflow(
    fn: Function | None = None,
    /,
    *,
    members: Iterable[Member] = (),
    tools: Iterable[Callable[..., Any]] = (),
    **options: Unpack[Options],
) -> Any:
    """Make an orchestration of `async def name(flow, task)`. It has the function's name, unless you give one.

    `task` is text, unless its type says otherwise: a pydantic model or other JSON type, a `ChatMessage`, or a list of
    them for the whole history. What the function returns is the run's result.

    Args:
        members: The agents, teams and workflows that it gives tasks to.
        tools: Those that it calls itself.
    """
    if fn is not None:
        return Workflow(fn, members, tools, options)
    return lambda fn: Workflow(fn, members, tools, options)
