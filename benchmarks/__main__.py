"""Runs the named measurements, or all of them, one after another. Each prints a line of JSON; ratios follow."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import uvloop

from . import fleet, overhead

OURS = {
    "calls": overhead.calls,
    "sequential-functions": overhead.sequential_functions,
    "sequential-chat": overhead.sequential_chat,
    "group-chat": overhead.group_chat,
    "soak": overhead.soak,
    "scale-out": fleet.scale_out,
    "streams": fleet.streams,
    "idle": fleet.idle,
}
MODULES = ("recovery", "bystanders", "parked", "limits", "lanes", "blocking", "width")
PEERS = {
    "autogen-latency": ("autogen", "rpc-latency"),
    "autogen-calls": ("autogen", "rpc-throughput"),
    "autogen-sequential": ("autogen", "sequential"),
    "agent-framework-sequential": ("agent_framework", "sequential"),
    "langgraph-sequential": ("langgraph", "sequential"),
    "langgraph-group-chat": ("langgraph", "group-chat"),
    "langgraph-group-chat-unsaved": ("langgraph", "group-chat", "--store", "none"),
    "semantic-kernel-group-chat": ("semantic_kernel", "group-chat"),
    "semantic-kernel-soak": ("semantic_kernel", "soak"),
}
# Each is a quotient of two figures, and the least that it should be.
RATIOS = [
    ("calls.per_s", "autogen-calls.replies_per_s", 3),
    ("autogen-latency.p50_ms", "calls.p50_ms", 1),
    ("sequential-functions.runs_per_s", "autogen-sequential.runs_per_s", 1),
    ("sequential-chat.runs_per_s", "agent-framework-sequential.runs_per_s", 1),
    ("sequential-chat.runs_per_s", "langgraph-sequential.runs_per_s", 4),
    ("langgraph-sequential.p50_ms", "sequential-chat.p50_ms", 1),
    ("group-chat.turns_per_s", "langgraph-group-chat.turns_per_s", 4),
    ("group-chat.turns_per_s", "langgraph-group-chat-unsaved.turns_per_s", 1),
    ("group-chat.run_30_ms", "group-chat.run_300_ms", 1 / 12),
    *(
        (f"width.{shape}_small_{unit}", f"width.{shape}_large_{unit}", 1 / 12)
        for shape in ("wide", "long")
        for unit in ("s", "written_mib")
    ),
]


def measure(name):
    if name in OURS:
        return uvloop.run(OURS[name]())
    if name in MODULES:
        command = [sys.executable, "-m", f"benchmarks.{name}"]
    else:
        peer, *arguments = PEERS[name]
        script = Path(__file__).with_name("peers") / f"peer_{peer}.py"
        command = [os.environ.get("UV", "uv"), "run", "--quiet", "--python", sys.executable, script, *arguments]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def main():
    known = [*OURS, *MODULES, *PEERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names or known
    if unknown := set(names) - set(known):
        parser.error(f"no measurement is called {', '.join(unknown)}")
    figures = {}
    for name in names:
        result = measure(name)
        print(f"{name:30}{json.dumps(result)}", flush=True)
        figures |= {f"{name}.{field}": value for field, value in result.items()}
    for top, bottom, target in RATIOS:
        if top in figures and bottom in figures:
            ratio = figures[top] / figures[bottom]
            print(f"{'met' if ratio >= target else 'MISSED':7}{ratio:6.3g} (target {target:.3g})  {top} / {bottom}")


if __name__ == "__main__":
    main()
