"""Second messages, searches and named answers on the command line."""

from orchestrations import App, ChatAgent, Client
from orchestrations.testing import ScriptedModel, call
from tests.runs.cast import Till, asked, chain, text


async def test_a_waiting_run_is_found_sent_a_message_followed_up_and_approved_by_name(redis_runtime, retinue):
    model = ScriptedModel(call("refund", order="17"), default=lambda request: request.messages[-1].content)
    await App("test", [chain(ChatAgent("a", model=model, tools=[Till().refund]))]).host(
        runtime := await redis_runtime()
    )
    client = Client(runtime)
    await retinue("submit", "s", "A broken teapot.", "--run-id", "first", "--tenant", "acme", "--detach")
    await asked(first := await client.run("first"))
    later = "--conversation", "first", "--if-busy", "queue", "--delay", "0.01"
    await retinue("submit", "s", "Thanks.", "--run-id", "second", *later, "--detach")
    for command in ("runs", "requests"):
        found = (await retinue(command, "--tenant", "acme", "--text", "teapot", "--json")).json["items"]
        assert [each["run_id"] for each in found] == ["first"]
    assert (await retinue("requests", "--tenant", "bolt", "--json")).json["items"] == []
    await retinue("send", "first", "Any news?")
    await retinue("answer", "first", "--approve", "--by", "lead-7")
    assert [await text(first), await text(await client.run("second"))] == ["Any news?", "Thanks."]
    assert [each["by"] for each in (await client.export_conversation("first"))["answers"]] == ["lead-7"]
