"""A hook that asks a model, run in an actor of its own, so that teams beside it need not wait.

Such a hook is stopped at its first `consult`, and becomes an assignment. Its actor runs it from the top on a copy of
the frame, and reports what it said and decided. The manager then does the same to the real frame.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter

from runtime_core import BrokerUnavailable, CodeMissing

from ..._agents.probes import note_failure
from ..._errors import BudgetExceeded, describe
from ..._messages import ChatMessage
from ..._patterns.actions import Action, Ask, Call, Finish, Sleep, Speak, SpeakAll, Steps, Wait
from ..._requests import Answer
from ..stored.state import Assignment, RunState
from ..stored.transcript import Entry
from ..stored.wire import Brief, Deliberate, Report
from .decision import Decision
from .hooks import call_hook
from .replies import team_reply
from .team import RunningTeam
from .turn import ManagerTurn

_ACTIONS: dict[str, TypeAdapter[Any]] = {
    cls.__name__: TypeAdapter(cls) for cls in (Speak, SpeakAll, Ask, Call, Sleep, Wait)
}


def as_assignment(id: str, team: str, hook: str, arguments: Sequence[Any]) -> Assignment:
    assignment = Assignment(kind="hook", frame=id, turn=f"{id}.hook", member=team, name=hook, brief=Brief())
    for given in arguments:
        if isinstance(given, Answer):
            assignment.answers[hook] = given
        else:
            assignment.draft = [given] if isinstance(given, ChatMessage) else given
    return assignment


async def deliberate(turn: ManagerTurn, message: Deliberate) -> Report:
    decision, assignment = await Decision.on(turn, RunState.load(message.state)), Assignment.load(message.assignment)
    id, hook = assignment.frame, assignment.name
    frame, length = decision.work.frames[id], decision.state.length
    start = frame.start, frame.inherited
    arguments: dict[str, list[Any]] = {"on_reply": assignment.draft, "on_replies": [assignment.draft]}
    try:
        given = arguments.get(hook, list(assignment.answers.values()))
        action = await call_hook(turn.app.pattern(frame.team), frame, RunningTeam(decision, id), hook, given)
        decided = {
            "state": frame.state,
            "entries": [entry.stored() for entry in decision.changes.entries],
            "events": decision.changes.events,
            "forgot_after": None if (frame.start, frame.inherited) == start else frame.start - length,
            "action": _dumped(action, frame.team),
        }
    except (BrokerUnavailable, CodeMissing):
        raise
    except Exception as error:
        note_failure(turn.runtime, error)
        steps = {name: step for name, step in turn.ctx.steps.items() if name not in turn.consultations.forgotten}
        stop_reason = error.stop_reason if isinstance(error, BudgetExceeded) else "error"
        return Report(error=describe(error), stop_reason=stop_reason, steps=steps)
    return Report(decided=decided)


def adopt(decision: Decision, id: str, decided: dict[str, Any]) -> Action:
    """Do to the frame `id` what its hook did to the copy."""
    frame = decision.work.frames[id]
    if decided["forgot_after"] is not None:
        frame.inherited, frame.start = [], decision.state.length + decided["forgot_after"]
    frame.state = decided["state"]
    for entry in map(Entry.read, decided["entries"]):
        decision.say(entry.frame, entry.message, entry.to)
    for event in decided["events"]:
        decision.event(**event)
    action: Action = _loaded(*decided["action"])
    return action


def _dumped(action: Any, team: str) -> tuple[str, Any]:
    name = type(action).__name__
    if isinstance(action, Finish):  # of a nested team, whose result is only ever its reply
        return name, team_reply(team, action.result).model_dump()
    if isinstance(action, Steps):
        return name, [{key: _dumped(step, team) for key, step in action.start.items()}, list(action.cancel)]
    return name, _ACTIONS[name].dump_python(_ACTIONS[name].validate_python(asdict(action)))


def _loaded(name: str, data: Any) -> Any:
    if name == "Finish":
        return Finish(ChatMessage.model_validate(data))
    if name == "Steps":
        return Steps({key: _loaded(*step) for key, step in data[0].items()}, cancel=data[1])
    return _ACTIONS[name].validate_python(data)
