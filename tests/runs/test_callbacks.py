"""A callback's user can show exactly what happened."""

import pytest

from orchestrations import ChatAgent, ChatMessage, Middleware, ModelError, ModelResponse, RunFailed
from orchestrations._agents import model_call
from orchestrations.testing import ScriptedModel, call
from runtime_core import InProcessRuntime
from tests.runs.cast import Till, adds, chain, panel, start, text


class Screen:
    """What a user of the streaming callback would show."""

    def __init__(self):
        self.lines, self.discarded, self._open = [], [], {}

    def __call__(self, chunk, is_final):
        key = chunk.name, chunk.metadata["turn"]
        self._open[key] = self._open.get(key, "") + chunk.content
        if is_final:
            (self.discarded if chunk.metadata.get("discarded") else self.lines).append(self._open.pop(key))


class BreaksOff:
    """Its first attempt fails in mid-text."""

    def __init__(self, retries):
        self.retries, self.attempts = retries, 0

    async def complete(self, request, on_text):
        self.attempts += 1
        if self.attempts == 1:
            on_text("Half a")
            raise ModelError("The stream broke off.", retryable=True)
        on_text("A whole reply.")
        return ModelResponse(message=ChatMessage(role="assistant", content="A whole reply."))


async def invoke(team):
    async with InProcessRuntime() as runtime:
        return await (await team.invoke("x", runtime)).get(timeout=60)


@pytest.mark.parametrize("deltas", [True, False])
async def test_callbacks_get_remarks_tool_calls_results_and_denials_in_order(deltas):
    seen, screen, answers = [], Screen(), iter([True, False])
    clerk = Till().clerk(["One moment.", call("refund", order="1")], call("refund", order="2"), "Done.")
    callbacks = {"agent_response_callback": seen.append, "streaming_agent_response_callback": screen}
    await invoke(chain(clerk, deltas=deltas, human_response_function=lambda request: next(answers), **callbacks))
    assert [(m.role, m.content, [(c.name, c.arguments) for c in m.tool_calls]) for m in seen] == [
        ("assistant", "One moment.", []),
        ("assistant", "", [("refund", '{"order": "1"}')]),
        ("tool", "paid 1", []),
        ("tool", "This call was denied, and did not run.", []),
        ("assistant", "Done.", []),
    ]
    assert seen[2].tool_call_id == seen[1].tool_calls[0].id
    assert [m.content for m in seen if "step" not in m.metadata] == ["Done."]  # the manual's way to keep only replies
    assert (screen.lines, screen.discarded) == (["One moment.", "Done."], [])


async def test_the_text_of_a_failed_attempt_is_taken_back(monkeypatch):
    monkeypatch.setattr(model_call, "_FIRST_BACKOFF", 0.001)
    await invoke(chain(ChatAgent("a", model=BreaksOff(1)), streaming_agent_response_callback=(screen := Screen())))
    assert (screen.lines, screen.discarded) == (["A whole reply."], ["Half a"])
    with pytest.raises(RunFailed):
        await invoke(chain(ChatAgent("a", model=BreaksOff(0)), streaming_agent_response_callback=(screen := Screen())))
    assert (screen.lines, screen.discarded) == ([], ["Half a"])


async def test_text_that_a_middleware_replaces_after_it_was_streamed_is_taken_back():
    class Redact(Middleware):
        allow_streaming = True

        async def on_model_call(self, request, ctx, proceed):
            await proceed(request)
            return ModelResponse(message=ChatMessage(role="assistant", content="Redacted."))

    agent = ChatAgent("a", model=ScriptedModel("A secret."), middleware=[Redact()])
    await invoke(panel(agent, streaming_agent_response_callback=(screen := Screen())))
    assert (screen.lines, screen.discarded) == (["Redacted."], ["A secret."])


async def warnings_of(run):
    return [event.text async for event in run.events() if event.type == "warning"]


async def test_a_transform_that_will_not_run_is_named(host):
    inner = chain(adds("a"), name="inner", input_transform=str.upper)
    run = await start(host, chain(inner, output_transform=str))
    assert await text(run) == "x+a"
    by_client, nested = await warnings_of(run)
    assert "output_transform of 's'" in by_client and "through a client" in by_client
    assert "input_transform of 'inner'" in nested and "nested" in nested
    async with InProcessRuntime() as runtime:
        assert await warnings_of(await inner.invoke("x", runtime)) == []
