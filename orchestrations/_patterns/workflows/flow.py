"""What a workflow's function does durably."""

import asyncio
import json
import random
import typing
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TypeVar, overload

from pydantic import JsonValue, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from runtime_core import ConfigurationError, SerializationError

from ..._agents.tool_agent import ToolAgent
from ..._agents.turn import check_signal_name
from ..._errors import StepFailed
from ..._files import File, described
from ..._messages import ChatMessage, json_message
from ..._requests import Answer
from ..._sets import with_sets_sorted
from ..actions import Ask, Call, Speak, Wait
from ..members import Who, name_of
from ..options import check_choice, check_limit
from ..typed import read_as, type_name
from .execution import Execution

T = TypeVar("T")

_PROGRESS_EVENTS = 100  # at most, for one map


class Flow:
    """The first argument of a workflow's function. Each awaited call is a step, whose result is recorded.

    Between steps the function must do the same whenever it gets the same results, since it is run again from the top
    on any coordinator that takes the run over. `asyncio`'s tasks, timeouts and `sleep` all work.
    """

    def __init__(
        self,
        execution: Execution,
        members: Iterable[str],
        tools: Mapping[str, ToolAgent],
        metadata: Mapping[str, JsonValue],
    ) -> None:
        self._execution = execution
        self._members = set(members)
        self._tools = tools
        self._metadata = metadata

    @property
    def metadata(self) -> Mapping[str, JsonValue]:
        """What the run was submitted with."""
        return self._metadata

    @property
    def random(self) -> random.Random:
        """It gives the same values in a replay. It is not for secrets."""
        return self._execution.random

    def now(self) -> datetime:
        """When the latest step ended, in UTC. A replay gets the same time."""
        return datetime.fromtimestamp(self._execution.now, UTC)

    def emit(self, text: str = "", /, **data: JsonValue) -> None:
        """Add a `progress` event to the run. A replay does not add it again."""
        if not isinstance(text, str):
            raise ConfigurationError(f"flow.emit takes text, and other values by name, so not {text!r}.")
        self._execution.emit(text, _plain(data, "The data of an event"))

    @overload
    async def run(self, member: Who, task: Any) -> ChatMessage: ...

    @overload
    async def run(self, member: Who, task: Any, *, as_type: type[T]) -> T: ...

    async def run(self, member: Who, task: Any, *, as_type: Any = None) -> Any:
        """Give an agent, a team or a workflow a task: text, messages, or a value with a JSON form.

        Raises:
            StepFailed: The member failed, or its reply does not fit `as_type`.
        """
        if (name := name_of(member)) not in self._members:
            raise ConfigurationError(f"{name!r} is not in this workflow: add it to members=.")
        messages = _as_messages(task)
        identity = json.dumps(
            [(each.role, each.name, each.content, each.images, *map(described, each.files)) for each in messages]
        )
        done = await self._execution.step(f"run({name})", identity, Speak(name, messages=messages))
        if done.error:
            raise StepFailed(done.error)
        try:
            return done.value if as_type is None else read_as(as_type, done.value)
        except ValueError as problem:
            raise StepFailed(f"The reply of {name} does not fit {type_name(as_type)}: {problem}") from None

    async def map(
        self, member: Who, tasks: Iterable[Any], *, limit: int = 100, fail_fast: bool = True, as_type: Any = None
    ) -> list[Any]:
        """`run` for each task, `limit` at a time. The results are in the order of the tasks.

        The first failure stops the others and raises `StepFailed`. With `fail_fast=False`, a failed item's result is
        a message with an `error` instead.
        """
        if isinstance(tasks, str | ChatMessage):
            raise ConfigurationError("flow.map takes a list of tasks: for a single one, use flow.run.")
        name, items, results = name_of(member), list(tasks), dict[int, Any]()
        todo, every = iter(enumerate(items)), -(-len(items) // _PROGRESS_EVENTS)

        async def lane() -> None:
            for index, task in todo:
                try:
                    results[index] = await self.run(name, task, as_type=as_type)
                except StepFailed as failure:
                    if fail_fast:
                        raise
                    results[index] = ChatMessage(role="assistant", name=name, error=str(failure))
                if len(results) % every == 0 or len(results) == len(items):
                    self.emit(f"{name}: {len(results)} of {len(items)}", map=name, done=len(results), total=len(items))

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(check_limit("limit", limit), len(items))):
                    group.create_task(lane())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return [results[index] for index in range(len(items))]

    @overload
    async def call(self, tool: Callable[..., Awaitable[T]], /, **arguments: Any) -> T: ...

    @overload
    async def call(self, tool: Callable[..., T], /, **arguments: Any) -> T: ...

    async def call(self, tool: Any, /, **arguments: Any) -> Any:
        """Run one of the workflow's `tools` on a worker, with its approval, retries and idempotency key.

        The result travels as JSON, and is read back as the tool's return type if it declares one.

        Raises:
            StepFailed: The tool raised, the arguments do not fit it, or a person denied the call.
        """
        agent = next((each for each in self._tools.values() if tool in (each.given, each.tool)), None)
        if agent is None:
            raise ConfigurationError(f"{getattr(tool, '__name__', tool)!r} is not in this workflow: add it to tools=.")
        call = Call(agent.tool.name, _plain(arguments, f"An argument of {agent.tool.name}"))
        done = await self._execution.step(f"call({call.tool})", json.dumps(call.arguments, sort_keys=True), call)
        if done.error:
            raise StepFailed(done.error)
        with suppress(NameError, TypeError, KeyError, PydanticUserError, ValidationError):  # then it stays plain data
            kind = typing.get_type_hints(agent.tool)["return"]
            is_bytes = kind is bytes and isinstance(done.value, File)
            return done.value.data if is_bytes else TypeAdapter(kind).validate_python(done.value)
        return done.value

    async def ask(self, prompt: str, *, kind: Literal["input", "review", "plan"] = "input") -> Answer:
        """Ask a person: for `text` or, in a `review` or a `plan`, to `approve` or give guidance as `text`."""
        ask = Ask(prompt, kind=check_choice("kind", kind, "input", "review", "plan"))
        answer: Answer = (await self._execution.step(f"ask({kind})", prompt, ask)).value
        return answer

    async def sleep(self, seconds: float | timedelta) -> None:
        """Wait on a timer that outlives any process. `asyncio.sleep` does the same in a workflow."""
        await asyncio.sleep(_seconds(seconds))

    async def wait(self, name: str, *, timeout: float | timedelta | None = None) -> Any:
        """The value of the run's next signal with this name, which may have come already.

        Raises:
            TimeoutError: None came in `timeout` seconds.
        """
        check_signal_name(name)
        wait = Wait(name, None if timeout is None else _seconds(timeout))
        done = await self._execution.step(f"wait({name})", "", wait)
        if done.error:
            raise TimeoutError(done.error)
        return done.value


def _seconds(time: float | timedelta) -> float:
    return time.total_seconds() if isinstance(time, timedelta) else time


def _as_messages(task: Any) -> list[ChatMessage]:
    if isinstance(task, ChatMessage):
        return [task]
    with suppress(PydanticSerializationError):  # which is reported below
        if not isinstance(task, str) and (message := json_message(task)).files:
            content = message.content and to_json(with_sets_sorted(task, json.loads(message.content))).decode()
            return [message.model_copy(update={"content": content})]
    if isinstance(task, list | tuple) and task and all(isinstance(each, ChatMessage) for each in task):
        return list(task)
    return [
        ChatMessage(content=task if isinstance(task, str) else json.dumps(_plain(task, "The task"), ensure_ascii=False))
    ]


def _plain(value: Any, what: str) -> Any:
    try:
        return with_sets_sorted(value, to_jsonable_python(value))
    except PydanticSerializationError as error:
        raise SerializationError(f"{what} has no JSON form: {error}.") from None
