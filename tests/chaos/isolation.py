"""Checks that runs, tenants and versions were kept from hurting each other. Times are the model server's own.

`statuses` maps the id of each conversation to the statuses of its runs.
"""

from bisect import bisect_left
from collections import defaultdict

from .model import STAMP


def check_rough(endings):
    problems = []
    for id, (team, status) in endings.items():
        state, error = status["state"], status["error"] or ""
        if team == "poison" and (state != "failed" or "in the tool 'crash'" not in error):
            problems.append(f"{id}: it should fail and name its tool, but is {state}: {error}")
        if team == "stall" and state != "completed":
            problems.append(f"{id}: it only stalled, but is {state}: {error}")
    return problems


def spans_of(model_calls, used):
    """When each run was certainly at work, if it never waits: from its first call to the last that was acted on.

    Any other call may be that of a stale owner, which can send it after the run has ended.
    """
    first, spans = {}, {}
    for call in model_calls:
        first.setdefault(call["run"], call["time"])
        if call["stamp"] in used:
            spans[call["run"]] = first[call["run"]], call["time"]
    return spans


def check_cap(statuses, spans, tenant, cap):
    """Returns the problems, and the most runs of the tenant that were at work at once."""
    own = [spans[id] for id, runs in statuses.items() if runs[0]["tenant"] == tenant and id in spans]
    most = max((sum(first <= moment <= last for first, last in own) for moment, _ in own), default=0)
    return [f"{tenant} had {most} runs at work, and may have {cap}"] if most > cap else [], most


def check_floods(floods, spans):
    problems = []
    for flood, behind in floods:
        end = max((spans[id][1] for id in flood if id in spans), default=0)
        problems += [
            f"{id}: it did not end before the flood" for id in behind if id not in spans or spans[id][1] >= end
        ]
    return problems


def check_rate(statuses, model_calls, rate):
    """Returns the problems, and the largest part of the limit that any window used. `rate` is in calls a second.

    A call may arrive any time after its permit, as when its process is frozen. But it cannot have asked for the permit
    before its run was submitted, or before an answer that it quotes. It counts in the windows that hold both ends.
    """
    answered = {call["stamp"]: call["time"] for call in model_calls}
    submitted = {id: min(run["created"] for run in runs) for id, runs in statuses.items()}
    permits = sorted(
        (max([submitted[call["run"]], *(answered.get(each, 0) for each in STAMP.findall(call["input"]))]), call["time"])
        for call in model_calls
        if call["run"] in submitted
    )
    if not permits:
        return [], 0
    began, ended = permits[0][0], max(arrived for _, arrived in permits)
    windows = []
    for length in (2**power for power in range(int(ended - began + 1).bit_length() + 1)):
        for quarter in range(int(4 * (ended - began) / length) + 1):
            start = began + quarter * length / 4
            inside = permits[bisect_left(permits, (start,)) : bisect_left(permits, (start + length,))]
            count = sum(arrived <= start + length for _, arrived in inside)
            windows.append((count / (rate * (length + 1) + 1), count, length))
    most, count, length = max(windows)
    return [f"the rate limit of {rate} a second let {count} calls through in {length} s"] if most > 1 else [], most


def check_versions(statuses, model_calls, versions):
    """A request names only its conversation, in which a retry or a follow-up may have a version of its own."""
    callers = defaultdict(set)
    for call in model_calls:
        callers[call["run"]].add(call["version"])
    problems = [f"version {each} got no run" for each in sorted(set(versions).difference(*callers.values()))]
    for id, runs in statuses.items():
        if strangers := callers[id] - {run["version"] for run in runs}:
            problems.append(f"{id}: it was served by {', '.join(sorted(strangers))}, which is not its version")
    return problems
