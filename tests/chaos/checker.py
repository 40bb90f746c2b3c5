"""Compares the model's and the tools' own records with the transcripts. It reads nothing else of Retinue's.

Every model answer and tool result has a stamp of its own. A stamp that turns up in a later request, in a
tool's arguments or in a transcript was acted on, so it must have been recorded. Two such stamps for one
step mean that a recorded step ran again, or that a stale owner acted. A stamp that never turns up
belongs to a call that was in flight at a fault.
"""

from collections import Counter, defaultdict

from .model import STAMP, plain


def check(runs, model_calls, tool_calls):
    """`runs` maps run ids to (pattern, what it ended with); the first of each pattern was undisturbed."""
    problems, used = [], set()
    for call in (*model_calls, *tool_calls):
        used.update(STAMP.findall(call["input"]))
    for _, ending in runs.values():
        used.update(STAMP.findall(ending))

    steps_of_run, repeated = defaultdict(Counter), {}
    for kind, calls in (("model", model_calls), ("tool", tool_calls)):
        steps = defaultdict(list)
        for call in calls:
            steps[call["run"], call["step"], call.get("tool")].append(call["stamp"])
        for (run, step, tool), stamps in steps.items():
            steps_of_run[run][tool or step] += 1
            if len(used.intersection(stamps)) > 1:
                problems.append(f"{run}: two results of one {kind} call were acted on")
        repeated[kind] = len(calls) - len(steps)

    undisturbed = {}
    for run, (pattern, ending) in runs.items():
        expected_ending, expected_steps = undisturbed.setdefault(pattern, (plain(ending), steps_of_run[run]))
        if plain(ending) != expected_ending:
            problems.append(f"{run}: ended unlike an undisturbed {pattern} run: {ending[:300]}")
        elif steps_of_run[run] != expected_steps:
            problems.append(
                f"{run}: made other model requests, or used other idempotency keys, than an undisturbed run"
            )
    return problems, repeated
