"""Tools' schemas against llama.cpp, which turns each into a grammar."""

import json
from enum import Enum
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from orchestrations import ChatMessage, ModelRequest, OpenAIModel, tool
from tests.support.llama import llama as llama

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(900)]


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


class Part(BaseModel):
    size: Size
    parts: list["Part"] = []


async def test_an_unanchored_pattern_an_enum_and_a_recursive_type_are_taken(llama):
    def order(code: Annotated[str, Field(pattern=r"\d")], part: Part):
        """Order a part."""

    arguments = {"code": "a1", "part": {"size": "small"}}
    shown = f"<tool_call>\n{json.dumps({'name': 'order', 'arguments': arguments})}\n</tool_call>"
    settings = {"temperature": 0, "max_tokens": 80, "tool_choice": "required", "parallel_tool_calls": False}
    model = OpenAIModel(llama.model, base_url=llama.url, settings=settings)
    messages = [ChatMessage(content=f"Repeat this exactly:\n{shown}")]
    reply = await model.complete(ModelRequest(agent="a", messages=messages, tools=[tool(order).spec]), print)
    assert [(call.name, json.loads(call.arguments)) for call in reply.message.tool_calls] == [("order", arguments)]
