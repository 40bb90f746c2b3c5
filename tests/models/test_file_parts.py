"""Files reach a model as the parts that its API has, by the types of the openai package."""

from base64 import b64encode

import pytest
from mcp.types import CallToolResult
from openai.types.chat import ChatCompletionContentPartParam
from openai.types.responses import ResponseInputContentParam
from openai.types.responses.response_function_call_output_item_list_param import ResponseFunctionCallOutputItemParam
from pydantic import TypeAdapter

from orchestrations import ChatMessage, File, ModelError, ModelRequest, ToolCall
from orchestrations._tools.mcp_results import text_of
from tests.models.providers import Provider, Responses

PNG = File(data=b"\x89PNG\xfb\xff", media_type="image/png")
PDF = File(data=b"%PDF-1.7", media_type="application/pdf", name="bill.pdf")
WAV = File(data=b"RIFF", media_type="audio/wav")
CSV = File(data="a,é".encode(), media_type="text/csv; charset=utf-8", name="t.csv")
ZIP = File(data=b"PK", media_type="application/zip", name="all.zip")


@pytest.fixture
def sent(serve):
    async def sent(api, *messages):
        server = await serve("Read.", kind={"chat": Provider, "responses": Responses}[api])
        await server.model().complete(ModelRequest(agent="a", messages=messages), lambda text: None)
        return server.requests[0]["messages" if api == "chat" else "input"]

    return sent


def types_of(parts, kind):
    assert TypeAdapter(list[kind]).validate_python(parts) == parts
    return [part["type"] for part in parts]


def exchange(*files):
    calls = [ToolCall(id=id, name="get") for id in ("aaaaaaaaa", "bbbbbbbbb")]
    results = [ChatMessage(role="tool", tool_call_id=each.id, content="Here.", files=files) for each in calls]
    return ChatMessage(content="Go."), ChatMessage(role="assistant", tool_calls=calls), *results


async def test_chat_completions_gets_a_part_for_each_kind(sent):
    [message] = await sent("chat", ChatMessage(content="Read.", files=[PNG, PDF, WAV, CSV]))
    text, image, pdf, audio = parts = message["content"]
    assert types_of(parts, ChatCompletionContentPartParam) == ["text", "image_url", "file", "input_audio"]
    assert text["text"] == "Read.\n\nThe file t.csv (text/csv):\na,é"
    assert image["image_url"]["url"] == "data:image/png;base64,iVBOR/v/"
    assert pdf["file"] == {"filename": "bill.pdf", "file_data": "data:application/pdf;base64,JVBERi0xLjc="}
    assert audio["input_audio"] == {"data": "UklGRg==", "format": "wav"}


async def test_responses_gets_a_part_for_each_kind(sent):
    [message] = await sent("responses", ChatMessage(content="Read.", files=[PNG, PDF]))
    assert types_of(message["content"], ResponseInputContentParam) == ["input_text", "input_image", "input_file"]


async def test_chat_completions_gets_the_files_of_tools_after_all_results(sent):
    messages = await sent("chat", *exchange(PNG))
    assert [each["role"] for each in messages] == ["user", "assistant", "tool", "tool", "assistant", "user"]
    assert types_of(messages[-1]["content"], ChatCompletionContentPartParam) == ["text", "image_url", "image_url"]


async def test_responses_gets_the_files_of_a_tool_in_its_output(sent):
    output = (await sent("responses", *exchange(PNG, PDF, WAV)))[-1]["output"]
    kinds = ["input_text", "input_image", "input_file", "input_audio"]
    assert types_of(output, ResponseFunctionCallOutputItemParam) == kinds


@pytest.mark.parametrize(("api", "file"), [("chat", ZIP), ("responses", ZIP), ("responses", WAV)])
async def test_a_type_that_the_api_lacks_is_an_error_that_does_not_end_the_conversation(sent, api, file):
    task = ChatMessage(files=[file])
    with pytest.raises(ModelError, match=f"m cannot be sent .*{file.media_type}.*takes .*application/pdf"):
        await sent(api, task)
    assert "cannot be shown" in (await sent(api, task, ChatMessage(content="Never mind.")))[0]["content"]


def test_the_media_of_an_mcp_result_are_files():
    def encoded(file):
        return b64encode(file.data).decode()

    blocks = [
        {"type": "image", "data": encoded(PNG), "mimeType": "image/png"},
        {"type": "audio", "data": encoded(WAV), "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "file:///a/bill.pdf", "blob": encoded(PDF)}},
    ]
    result = text_of(CallToolResult.model_validate({"content": blocks}))
    assert result.files == (PNG, WAV, PDF)
    assert all(file.id in result for file in result.files)
