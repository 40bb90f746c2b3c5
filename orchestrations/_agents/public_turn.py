"""What an agent's own code can see and do in one turn."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from typing import Any, TypeVar

from pydantic import JsonValue, TypeAdapter, ValidationError

from runtime_core import ConfigurationError

from .._messages import ChatMessage, ToolCall
from .._models.limits import RateLimit
from .._models.prices import Prices
from .._models.protocol import DEFAULT_RETRIES, Model, ModelRequest, ModelResponse
from .._requests import Answer, Question
from .._tools.base import BaseTool
from .._tools.context import ToolContext
from .call_context import CallContext
from .listening import hear
from .member import MemberTool, tools_by_name
from .middleware import Middleware
from .model_call import call_model
from .own_calls import Attempt, OwnModel, OwnTool
from .tool_calls import LONGEST_RESULT, ToolResult, ToolRunner
from .turn import AgentTurn, FinishedSteps, Paused
from .window import Window

T = TypeVar("T")

_STATE = "retinue.state"
_JSON = TypeAdapter(dict[str, JsonValue])


class Turn:
    """Given to `Agent.respond`. Each step has a name, which is used once in a turn and is the same in every replay.

    Let the exceptions of these methods pass. They say that the turn has to pause or stop, or that Redis is away.

    Attributes:
        context: Whose run this is.
        instructions: What the pattern tells its members. Add it to the agent's own.
        signals: Tools of the pattern's own, such as handoffs. A call to one ends the turn: return the assistant message
            that holds the call, and a result for each of its calls.
        final_signals: The names of those that offer that message's text as the team's answer.
        reuses_tools: Whether this is a fork whose tool steps take earlier results. They then need no approval.
    """

    def __init__(self, work: AgentTurn) -> None:
        self._work = work
        self._windows: dict[tuple[Any, ...], Window] = {}
        self.context = work.context
        self.instructions = work.instructions
        self.signals = work.signals
        self.final_signals = work.final_signals
        self.reuses_tools = work.earlier_result is not None

    def messages(self, *, for_model: bool = False) -> list[ChatMessage]:
        """What the agent can see. `for_model` turns others' words into user messages that name the speaker.

        Its own earlier messages have the `provider_data` that it gave them. Files are references: see `load_files`.
        """
        return self._work.view.for_model() if for_model else self._work.view.messages()

    async def load_files(self, messages: Sequence[ChatMessage]) -> list[ChatMessage]:
        """The same messages, with the data of their files."""
        if any(message.files for message in messages):
            messages = await self._work.files.with_data(list(messages))
        return list(messages)

    @cached_property
    def state(self) -> dict[str, JsonValue]:
        """JSON values that only this agent sees, as its last turn in this history left them. Change them in place.

        They are stored with the turn's reply, so a fork has the state of its own point, and a failed turn changes none.
        """
        return deepcopy(_stored_state(self._work))

    async def hear(self, before: str) -> list[ChatMessage]:
        """What `run.send` has added since the last call, for the model step named `before`. See `Agent.listens`."""
        return await hear(self._work, before)

    @property
    def steps(self) -> Mapping[str, Any]:
        """The results of the finished steps, as plain data, by name."""
        return FinishedSteps(self._work)

    async def step(self, name: str, fn: Callable[[], Awaitable[T]], *, returns: Any = None) -> T:
        """Run `fn` and record its result, unless that is done. It is plain data, or has the type `returns`."""
        return await self._work.step(name, fn, returns=returns)

    def forget(self, name: str) -> None:
        """Have a retry of the run do this step again, since it would fail on the same result."""
        self._work.forget(name)

    def call_context(self, name: str) -> ToolContext:
        """What a tool gets: an idempotency key for `name`, progress events, memory, and waiting for signals."""
        return CallContext.of(self._work, name)

    def ask(self, questions: Mapping[str, Question]) -> dict[str, Answer]:
        """People's answers, by name. Until all are there, the turn pauses with those that are open as requests.

        An approval that has the name of a `tool_step` decides that step: a denial or an edit takes effect in it.
        """
        answers = {}
        for name, question in questions.items():
            with suppress(Paused):
                answers[name] = self._work.need(name, question)
        if len(answers) < len(questions):
            raise Paused
        return answers

    async def model_step(
        self,
        name: str,
        attempt: Attempt,
        *,
        model: str,
        messages: Sequence[ChatMessage] = (),
        prices: Prices | None = None,
        rate_limit: RateLimit | None = None,
        retries: int = DEFAULT_RETRIES,
    ) -> ModelResponse:
        """A model call that you make yourself, with any client, as a step: limited, retried, counted and traced.

        Args:
            attempt: `attempt(on_text)` makes one request, passes text to `on_text` as it arrives, and raises
                `ModelError`. Put whatever else a replay needs of the reply in its message's `provider_data`.
            model: The model's name, for traces and as the default name of the rate limit.
            messages: What is sent, as nearly as you can say: for token limits, traces and kept prompts.
        """
        own = OwnModel(attempt, model, prices, rate_limit, retries)
        return await call_model(self._work, name, own, ModelRequest(agent=self.context.agent, messages=messages))

    async def run_model(
        self,
        name: str,
        model: Model,
        request: ModelRequest,
        *,
        middleware: Sequence[Middleware] = (),
        context_tokens: int | None = None,
        summarizer: Model | None = None,
        _may_end_turn: bool = False,  # a reply without tool calls is returned at once, which saves a write
    ) -> ModelResponse:
        """`model_step` for a `Model`, which also fits the request to its context window, as `ChatAgent` describes."""
        key = id(model), id(summarizer), context_tokens, *map(id, middleware)
        if key not in self._windows:  # it remembers what an overflow has taught
            self._windows[key] = Window(self._work, model, middleware, context_tokens, summarizer)
        return await self._windows[key].ask(name, request, _may_end_turn)

    async def tool_step(
        self,
        name: str,
        call: ToolCall,
        run: Callable[[dict[str, Any], ToolContext], Awaitable[Any]],
        *,
        as_text: Callable[[Any], str] | None = None,
    ) -> ToolResult:
        """A tool call that you make yourself, as a step with its events and span. A failure is recorded too.

        Args:
            run: `run(arguments, ctx)` returns a JSON value, which becomes the result's `data`, or raises.
            as_text: Makes the result's text from that value. By default, text stays, and the rest becomes JSON.
        """
        runner = ToolRunner(self._work, {call.name: OwnTool(call.name, run, as_text)}, (), LONGEST_RESULT)
        return await runner.run_one(name, call)

    async def run_tools(
        self,
        name: str,
        calls: Sequence[ToolCall],
        tools: Iterable[Callable[..., Any] | BaseTool | MemberTool],
        *,
        middleware: Sequence[Middleware] = (),
        max_result_chars: int = LONGEST_RESULT,
    ) -> list[ToolResult]:
        """Run a reply's calls at once, with approvals, as the steps `name.0`, `name.1`, …. Signals get a result too."""
        named = tools_by_name(self.context.agent, tools)
        return await ToolRunner(self._work, named, middleware, max_result_chars).run(name, calls)


def _stored_state(work: AgentTurn) -> dict[str, JsonValue]:
    own = (line.message.provider_data for line in reversed(work.view.lines) if line.message.name == work.view.agent)
    return next((data[_STATE] for data in own if _STATE in data), {})


def with_state(turn: Turn, messages: list[ChatMessage]) -> list[ChatMessage]:
    """The turn's messages, the last of which holds the agent's state if that has changed."""
    if "state" not in vars(turn) or turn.state == _stored_state(turn._work):
        return messages
    try:
        state = _JSON.validate_python(turn.state)
    except ValidationError as error:
        raise ConfigurationError(f"turn.state[{error.errors()[0]['loc'][0]!r}] is no JSON value.") from None
    last = messages[-1]
    return [*messages[:-1], last.model_copy(update={"provider_data": {**last.provider_data, _STATE: state}})]
