"""From a pattern's actions, and a paused member's needs, to assignments."""

from collections.abc import Iterator

from pydantic_core import to_json

from runtime_core import ConfigurationError
from runtime_core.internal import LONGEST_DELAY

from ..._agents.turn import check_signal_name
from ..._messages import ChatMessage, ToolCall
from ..._patterns.actions import Ask, Call, Sleep, Speak, SpeakAll, Step, Wait
from ..stored import names
from ..stored.state import OUTSIDE, Assignment
from ..stored.wire import Brief, Report
from .decision import Decision
from .team import RunningTeam


def for_speak(decision: Decision, id: str, turn: str, speak: Speak) -> Assignment:
    brief = Brief(
        spans=RunningTeam(decision, id).spans(speak.member) if speak.messages is None else [],
        extra=list(speak.messages or ()),
        instructions=speak.instructions,
        signals=list(speak.signals),
        final_signals=list(speak.final_signals),
        tool_history=speak.tool_history,
        hidden_tools=list(speak.hidden_tools),
    )
    return Assignment(frame=id, turn=turn, member=speak.member, brief=brief)


def for_speak_all(decision: Decision, id: str, turn: str, action: SpeakAll) -> Iterator[Assignment]:
    team, named = RunningTeam(decision, id), set[str]()
    for place, member in enumerate(action.members):
        repeat, brief = member in named, Brief(spans=team.spans(member))
        name = f"{turn}-{place + 1}" if repeat else turn
        yield Assignment(frame=id, turn=name, member=member, brief=brief, place=place, repeat=repeat)
        named.add(member)


def for_step(decision: Decision, id: str, turn: str, key: str, step: Step) -> Assignment:
    team = decision.work.frames[id].team
    if not isinstance(key, str) or not key or decision.work.step(id, key):
        raise ConfigurationError(f"A step of {team!r} needs text that no open step has as its key, so not {key!r}.")
    match step:
        case Speak():
            assignment = for_speak(decision, id, turn, step)
        case Call():
            assignment = _for_call(decision, id, turn, step)
        case Ask():
            assignment = Assignment(kind="ask", frame=id, turn=turn, member="", brief=Brief(), waiting=[OUTSIDE])
        case Sleep():
            assignment = _for_wait(decision, id, turn, None, step.seconds)
        case Wait():
            assignment = _for_wait(decision, id, turn, step.signal, step.timeout)
        case _:
            raise TypeError(f"A step of {team!r} is a Speak, Call, Ask, Sleep or Wait, not {step!r}.")
    assignment.step = key
    return assignment


def for_needs(decision: Decision, caller: Assignment, report: Report) -> Iterator[Assignment]:
    """What a member's tool calls wait for, apart from people."""
    for need, work in report.delegations.items():
        brief, turn = Brief(extra=[ChatMessage(content=work.task)]), f"{caller.key}.{need}"
        yield Assignment(frame=caller.frame, turn=turn, member=work.member, brief=brief, caller=(caller.key, need))
    for need, wait in report.waits.items():
        assignment = _for_wait(decision, caller.frame, f"{caller.key}.{need}", wait.signal, wait.timeout)
        assignment.caller = caller.key, need
        yield assignment


def _for_call(decision: Decision, id: str, turn: str, call: Call) -> Assignment:
    team = decision.work.frames[id].team
    tools = decision.turn.app.pattern(team)._tool_agents
    if call.tool not in tools:
        raise ConfigurationError(f"{team!r} has no tool {call.tool!r}: add it to tools=.")
    agent, arguments = tools[call.tool].name, to_json(dict(call.arguments)).decode()
    asked = ToolCall(id=names.digest(turn)[:9], name=call.tool, arguments=arguments)
    brief = Brief(extra=[ChatMessage(role="assistant", name=agent, tool_calls=(asked,))])
    return Assignment(kind="tool", frame=id, turn=turn, member=agent, brief=brief)


def _for_wait(decision: Decision, id: str, turn: str, signal: str | None, seconds: float | None) -> Assignment:
    if signal is not None:
        check_signal_name(signal)
    if (seconds is not None or signal is None) and not (isinstance(seconds, int | float) and seconds <= LONGEST_DELAY):
        raise ConfigurationError(
            f"A sleep or a timeout is a number of seconds up to {LONGEST_DELAY:g}, not {seconds!r}."
        )
    return Assignment(
        kind="sleep" if signal is None else "signal",
        frame=id,
        turn=turn,
        member="",
        brief=Brief(),
        name=signal or "",
        until=None if seconds is None else decision.now() + seconds,
        seconds=seconds,
        waiting=[OUTSIDE],
    )
