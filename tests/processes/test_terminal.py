import asyncio
import os
import signal
import subprocess

from orchestrations import (
    App,
    ChatAgent,
    ChatMessage,
    FunctionAgent,
    ModelError,
    ModelResponse,
    SequentialOrchestration,
)
from tests.support.fleet import RETINUE
from tests.support.waiting import next_event


async def test_a_person_edits_and_approves_a_call_and_early_keys_do_not(desk, fleet):
    terminal = fleet.terminal("submit", "refund", "Broken.")
    terminal.type("y\n")
    await terminal.shows("Approve?")
    terminal.type("e\n")
    await terminal.shows("as a JSON object:")
    terminal.type('{"order": "18"}\n')
    assert await terminal.wait() == 0
    assert desk.paid == ["18"] and "Refunded 18." in terminal.output


async def test_a_prompt_gives_way_to_an_answer_from_elsewhere(desk, fleet):
    run = await desk.client.submit("refund", "Broken.")
    terminal = fleet.terminal("watch", run.run_id)
    await terminal.shows("Approve?")
    await run.answer((await next_event(run, "request")).request.id, approve=False)
    assert await terminal.wait() == 0
    assert desk.paid == [] and "closed elsewhere" in terminal.output


async def test_a_dead_attempts_text_leaves_the_screen(redis_runtime, fleet, retinue):
    seen = asyncio.Event()

    class Breaking:
        async def complete(self, request, on_text):
            if not seen.is_set():
                on_text("Doomed words")
                await seen.wait()
                raise ModelError("The stream closed.", retryable=True, retry_after=0.01)
            on_text("Lasting words")
            return ModelResponse(message=ChatMessage(role="assistant", content="Lasting words"))

    team = SequentialOrchestration([ChatAgent("writer", model=Breaking())], name="write")
    await App("a", [team]).host(await redis_runtime())
    terminal = fleet.terminal("submit", "write", "Go.", "--run-id", "r")
    await terminal.shows("Doomed words")
    seen.set()
    assert await terminal.wait() == 0
    for output in (terminal.output, (await retinue("watch", "r")).out):
        assert "Doomed" not in output and output.count("Lasting words") == 1


async def test_submit_says_what_it_waits_for_and_leaves_the_run_going(redis_runtime, fleet, retinue):
    app = App("a", [SequentialOrchestration([FunctionAgent("greeter", lambda messages: "Hello.")], name="greet")])
    await app.host_managers(await redis_runtime())
    submit = await fleet.start("submit", "greet", "Hi.", "--run-id", "r", ready="No worker hosts greeter")
    submit.signal(signal.SIGINT)
    assert await submit.wait() == 130 and "retinue watch r" in submit.output
    await app.host_agents(await redis_runtime())
    assert "Hello." in (await retinue("watch", "r")).out


async def test_a_closed_pipe_ends_a_command_quietly(desk, fleet):
    reader, writer = os.pipe()
    os.close(reader)
    command = [RETINUE, "submit", "say", "Hi."]
    done = await asyncio.to_thread(
        subprocess.run, command, cwd=fleet.folder, env=fleet.env, stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
