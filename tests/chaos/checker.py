"""Compares the model's and the tools' own records with transcripts, exports and usage. It reads nothing else.

Every model answer and tool result has a stamp of its own. A stamp that turns up in a later request, in a
tool's arguments or in a transcript was acted on, so it must have been recorded. Two such stamps for one
step mean that a recorded step ran again, or that a stale owner acted. A stamp that never turns up
belongs to a call that was in flight at a fault, a cancel or a failure.
"""

import json
from collections import Counter, defaultdict

from .model import RUN, STAMP, plain

TOOLS = ("look_up", "pay", "block")


def acted_on(model_calls, tool_calls, *records):
    return set(STAMP.findall(json.dumps([[call["input"] for call in (*model_calls, *tool_calls)], records])))


def check(runs, model_calls, tool_calls, conversations=None):
    """`runs` maps run ids to (pattern, what it ended with); the first of each pattern was undisturbed."""
    problems, used = [], acted_on(model_calls, tool_calls, runs, conversations)
    steps_of_run, repeated = defaultdict(Counter), Counter(model=0, tool=0)
    for kind, calls in (("model", model_calls), ("tool", tool_calls)):
        steps = defaultdict(list)
        for call in calls:
            steps[RUN.match(call["run"])[0], call["step"], call.get("tool")].append(call["stamp"])
        for (run, step, tool), stamps in steps.items():
            steps_of_run[run][tool or step] += 1
            if len(used.intersection(stamps)) > 1:
                problems.append(f"{run}: two results of one {kind} call were acted on")
            if run in runs:
                repeated[kind] += len(stamps) - 1

    undisturbed = {}
    for run, (pattern, ending) in runs.items():
        expected_ending, expected_steps = undisturbed.setdefault(pattern, (plain(ending), steps_of_run[run]))
        if plain(ending) != expected_ending:
            problems.append(f"{run}: ended unlike an undisturbed {pattern} run: {ending[:300]}")
        elif steps_of_run[run] != expected_steps:
            problems.append(
                f"{run}: made other model requests, or used other idempotency keys, than an undisturbed run"
            )
    return problems, dict(repeated)


def check_records(conversations, model_calls, tool_calls):
    """`conversations` maps ids to what `read_back` gave. These checks hold however their runs ended."""
    used = acted_on(model_calls, tool_calls, conversations)
    answers, made = defaultdict(set), defaultdict(list)
    for call in model_calls:
        if call["stamp"]:
            answers[call["run"]].add(call["stamp"])
    for call in tool_calls:
        made[RUN.match(call["run"])[0]].append(call)

    problems = []
    for id, told in conversations.items():
        found = [f"the export {each}" for each in _discrepancies(told["export"], made[id], made[id])]
        runs = list(told["transcripts"])
        for number, (run, transcript) in enumerate(told["transcripts"].items(), 1):
            so_far = [call for call in made[id] if call["run"] in runs[:number]]
            found += [f"the transcript of {run} {each}" for each in _discrepancies(transcript, so_far, made[id])]
        # A call that is repeated with its idempotency key is one payment.
        if len({call["step"] for call in made[id] if call["tool"] == "pay"}) > 1:
            found.append("it was paid twice")
        if told["model_calls"] < len(answers[id] & used):
            found.append(f"usage has {told['model_calls']} calls, but {len(answers[id] & used)} were acted on")
        if told["model_calls"] > len(answers[id]):
            found.append(f"usage has {told['model_calls']} calls, but only {len(answers[id])} were made")
        problems += [f"{id}: {each}" for each in found]
    return problems


def _discrepancies(messages, expected, made):
    """Each `expected` call must be in the messages once. Each result there must be that of a call that was `made`."""
    shown, asked = Counter(), {}
    for message in messages:
        for call in message["tool_calls"]:
            asked[message["name"], call["id"]] = call
        call = asked.pop((message["name"], message["tool_call_id"]), None)
        if call and call["name"] in TOOLS:
            tool, note = call["name"], json.loads(call["arguments"])["note"]
            shown[tool, note] += 1
            results = [f"{tool} gave {each['stamp']}" for each in made if (each["tool"], each["input"]) == (tool, note)]
            if message["content"] not in results and not message["metadata"].get("interrupted"):
                yield f"has a result that {tool} never gave: {message['content']}"
    for tool, note in dict.fromkeys((call["tool"], call["input"]) for call in expected):
        if shown[tool, note] != 1:
            yield f"has a call of {tool} {shown[tool, note]} times"
