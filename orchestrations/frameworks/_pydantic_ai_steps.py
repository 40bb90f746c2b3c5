"""The operations of one run of a Pydantic AI agent, as the steps of a turn."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import DeferredToolRequests, DeferredToolResults, ToolApproved, ToolDefinition, ToolDenied
from pydantic_ai import messages as theirs
from pydantic_ai.durable_exec import JournalOperationNamer
from pydantic_core import to_json, to_jsonable_python

from .._agents.tool_arguments import read_arguments
from .._agents.tool_calls import LONGEST_RESULT
from .._callables import resolved
from .._messages import ToolCall
from .._models.text import clip
from .._requests import Answer, Question
from .._tools.context import ToolContext
from ._options import Options
from ._pydantic_ai_requests import Body, Requests
from ._round import Output
from ._rounds import Rounds
from ._side_steps import ForFramework, RoundSteps, SideSteps, running_tool
from ._steps import RunTool

_CONTENT = TypeAdapter[Any](theirs.ToolReturnContent)
_steps: ContextVar["Steps"] = ContextVar("retinue_pydantic_ai_steps")


class _Deferred(Exception):
    pass


class Steps:
    """The agent's own requests and their calls are rounds. All else, such as a capability's work, is a side step."""

    def __init__(self, rounds: Rounds, options: Options) -> None:
        self._side = SideSteps(rounds, options)
        self.rounds = RoundSteps(rounds, self._side)
        self._base = rounds
        self._options = options
        self._schemas: dict[str, dict[str, Any]] = {}
        self._overridden: set[str] = set()
        """The calls whose changed arguments Pydantic AI has been given."""
        self._sent_back: set[str] = set()
        """The steps of the calls whose tools have asked the model to try again."""
        self.requests = Requests(rounds, self.rounds, self._side, self._schemas)

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _steps.set(self)
        try:
            yield
        finally:
            _steps.reset(token)

    @staticmethod
    def is_active() -> bool:
        return _steps.get(None) is not None

    @staticmethod
    def current() -> "Steps":
        return _steps.get()

    def offered(self, tools: list[ToolDefinition]) -> list[ToolDefinition]:
        self._schemas |= {tool.name: tool.parameters_json_schema for tool in tools}
        asking = self._options.requires_approval
        return [replace(t, kind="unapproved") if t.name in asking and t.kind == "function" else t for t in tools]

    async def tool(self, params: Any, body: Body) -> Any:
        id, turn = params.ctx.tool_call_id, self._base.turn
        if id in self.rounds.calls and not running_tool():
            (step, asked), run = self.rounds.calls[id], partial(self.rounds.tool, id)
        else:
            arguments = to_json(params.tool_args, fallback=str).decode()
            step = self._side.name("tool", self.rounds.number, params.name, params.tool_args)
            asked = ToolCall(id=id or step, name=params.name, arguments=arguments)
            run = partial(self._side_tool, step, asked)
        # A tool that defers its call has no result yet, so that is recorded beside its step.
        deferral = f"{step}.deferred.{int(params.ctx.tool_call_approved)}"

        async def deferred() -> Any:
            payload = turn.steps[deferral]
            if payload["kind"] != "call_deferred" or not params.ctx.tool_call_approved:
                return payload
            # Pydantic AI turns to `ask_people` once for each reply, and did so for the approval.
            name, question = _result_request(step, params.name, to_jsonable_python(params.tool_args, fallback=str))
            answers = await self._ask({name: question})
            return {"kind": "tool_return", "result": (await run(partial(_given, answers[name].text or ""))).text}

        if deferral in turn.steps:
            return await deferred()

        async def call(arguments: dict[str, Any], ours: ToolContext) -> Output:
            valid = params.tool_args
            if arguments != read_arguments(asked) and id not in self._overridden:  # by a person
                tool = getattr(params, "tool", None)  # a dynamic toolset validates inside the operation
                valid = tool.args_validator.validate_python(arguments) if tool else arguments
            ctx = replace(params.ctx, metadata={**(params.ctx.metadata or {}), "retinue": ours})
            payload = await body(replace(params, ctx=ctx, tool_args=valid))
            if payload["kind"] in ("approval_required", "call_deferred"):
                await turn.step(deferral, partial(resolved, payload))
                raise ForFramework(_Deferred())
            return _output(payload)

        try:
            output = await run(call)
        except _Deferred:
            return await deferred()
        if output.native and output.native["kind"] != "tool_return":
            self._sent_back.add(step)
        return output.native or {"kind": "tool_return", "result": output.text}

    def forget_last_refusals(self) -> None:
        """A tool that has used up its retries ends the run, and its record would end a retry of the run too."""
        for step, _ in self.rounds.calls.values():
            if step in self._sent_back:
                self._base.turn.forget(step)

    async def _side_tool(self, step: str, call: ToolCall, run: RunTool) -> Output:
        done = await self._side.tool(step, call, run)
        return Output(done.message.content, done.data)

    async def other(self, id: Any, params: Any, body: Body) -> Any:
        """Such as listing a server's tools. Calls of one reply run at once, so each counts its own."""
        ctx = getattr(params, "ctx", None) or getattr(params, "run_context", None)
        kind = JournalOperationNamer("").operation_name(id)
        step = self._side.name("unit", self.rounds.number, kind, getattr(ctx, "tool_call_id", None))

        async def run() -> Any:
            try:
                return await body(params)
            except Exception as error:  # not recorded, and for Pydantic AI to judge
                raise ForFramework(error) from None

        return await self._side.once(step, partial(self._base.turn.step, step, run))

    async def ask_people(self, requests: DeferredToolRequests) -> DeferredToolResults:
        """An approval has the name of its call's step. A call that is to be made elsewhere asks for its result."""
        turn, results, questions = self._base.turn, DeferredToolResults(), {}
        for call in (*requests.approvals, *requests.calls):
            id, tool = call.tool_call_id, call.tool_name
            step = self.rounds.calls[id][0] if id in self.rounds.calls else f"call.{self.rounds.number}.{id}"
            about: Any = {"tool": tool, "arguments": call.args_as_dict()}
            if call in requests.calls and step in turn.steps:
                results.calls[id] = await self.rounds.settled(id)
            elif call in requests.calls:
                questions[id] = _result_request(step, **about)
            elif turn.reuses_tools or step in turn.steps:
                results.approvals[id] = True
            else:
                prompt = f"May {turn.context.agent} call {tool}?"
                questions[id] = (
                    step,
                    Question(kind="approval", prompt=prompt, parameters=self._schemas.get(tool), **about),
                )
        answers = await self._ask(dict(questions.values()))
        for id, (name, question) in questions.items():
            answer = answers[name]
            if question.kind == "input":
                results.calls[id] = answer.text
                if id in self.rounds.calls:
                    await self.rounds.tool(id, partial(_given, answer.text or ""))
            elif answer.approve:
                self._overridden.add(id)
                results.approvals[id] = ToolApproved(override_args=answer.arguments)
            else:
                results.approvals[id] = ToolDenied(await self.rounds.settled(id)) if id in self.rounds.calls else False
        return results

    async def _ask(self, questions: dict[str, Question]) -> dict[str, Answer]:
        async def ask() -> dict[str, Answer]:
            return self._base.turn.ask(questions)

        return await self._side.call(ask)


def _result_request(step: str, tool: str, arguments: Any) -> tuple[str, Question]:
    prompt = f"What is the result of {tool}?"
    return f"{step}.result", Question(kind="input", prompt=prompt, tool=tool, arguments=arguments)


async def _given(text: str, arguments: dict[str, Any], ctx: ToolContext) -> Output:
    return Output(text)


def _output(payload: dict[str, Any]) -> Output:
    match payload:
        case {"kind": "tool_return", "result": str(text), **rest} if not any(rest.values()):
            return Output(text)
        case {"kind": "tool_return", "result": {"kind": "tool-return", "return_value": value}} | {"result": value}:
            part = _part(value)
            text = part.model_response_str()
            return Output(text, payload if len(text) <= LONGEST_RESULT else _shortened(payload, part))
    return Output(f"Error: {payload.get('message') or _part(payload.get('errors')).model_response_str()}", payload)


def _part(value: Any) -> theirs.ToolReturnPart:
    """Its text is without the data of files."""
    return theirs.ToolReturnPart("", _CONTENT.validate_python(value), "")


def _shortened(payload: dict[str, Any], part: theirs.ToolReturnPart) -> dict[str, Any]:
    """With the middle of its text left out. Its files stay, and all else that a `ToolReturn` has."""
    text = clip(part.model_response_str(), LONGEST_RESULT)
    value, result = _CONTENT.dump_python([text, *part.files], mode="json") if part.files else text, payload["result"]
    is_wrapped = isinstance(result, dict) and result.get("kind") == "tool-return"
    return {**payload, "result": {**result, "return_value": value} if is_wrapped else value}
