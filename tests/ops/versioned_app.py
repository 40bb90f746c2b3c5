"""An app whose version is the variable VERSION. Each agent adds that to the text."""

import os

from orchestrations import App, FunctionAgent, SequentialOrchestration, workflow


def make(version):
    first, second = (FunctionAgent(name, lambda messages: f"{messages[-1].content} {version}") for name in "ab")

    @workflow(members=[first, second])
    async def paused(flow, task):
        said = await flow.run(first, task)
        if await flow.wait("go") == "fail" and version == "v1":
            raise ValueError("a bug of the first version")
        return (await flow.run(second, said)).content

    teams = [SequentialOrchestration([first, second], name=name) for name in ("both", f"only_{version}")]
    return App("shop", [paused, *teams], version=version)


app = make(os.environ.get("VERSION"))
