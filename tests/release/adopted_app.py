"""The app of other frameworks' agents that wrote a fixture. Later releases must finish its runs."""

from importlib import import_module

from orchestrations import App, Client, SequentialOrchestration
from tests.frameworks import kits
from tests.frameworks.stage import Stage, StrictServer, calls
from tests.support.waiting import next_event

from .format_app import CENTURY

# Semantic Kernel has an environment of its own, and so a fixture too.
FRAMEWORKS = [kits.ONLY] if kits.ONLY else ["agent_framework", "langchain", "openai_agents", "pydantic_ai"]
SUFFIX = "-semantic-kernel" if kits.ONLY == "semantic_kernel" else "-adopted"


def make_clerk(framework, server):
    """Returns a team of one such agent, and the list of its tool calls."""
    stage = Stage(import_module(f"{kits.__name__}.{framework}"), server, None)
    return SequentialOrchestration([stage.agent(f"{framework}_clerk", approve=["refund"])], name=framework), stage.ran


def make_adopted(*teams):
    return App("adopted", teams, retention=CENTURY)


async def write_adopted(url, connect, patch):
    """Each agent has finished one run, and waits for an approval in the middle of a follow-up."""
    client = Client(runtime := await connect(), "adopted")
    async with StrictServer() as server:
        await make_adopted(*(make_clerk(name, server)[0] for name in FRAMEWORKS)).host(runtime)
        for name in FRAMEWORKS:
            server.script += [calls("look 1"), "It is late.", calls("look 2"), calls("refund 2")]
            await (await client.submit(name, "Where is 1?", conversation_id=name)).get()
            await next_event(await client.submit(name, "And 2?", conversation_id=name, run_id=name), "request")
    await runtime.close()
