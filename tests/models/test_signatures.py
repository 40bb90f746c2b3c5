"""Signatures that people write either work, or are refused with their own cure."""

import datetime
import functools
import socket
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, LiteralString, NotRequired, TypedDict, Unpack

import jsonschema
import pytest
from pydantic import BaseModel, Field
from typing_extensions import Doc

from orchestrations import ToolContext, tool
from runtime_core import ConfigurationError


class Line(TypedDict):
    """One line of an order."""

    count: int
    note: NotRequired[Annotated[str, "For the packer."]]


def taking(hint):
    def take(value):
        return value

    take.__annotations__["value"] = hint
    return take


async def result(fn, /, **arguments):
    made = tool(fn)
    return await made._run(made._validate(arguments), None)


@pytest.mark.parametrize(
    ("hint", "good", "bad"),
    [
        (Line, {"count": 1}, {"note": ""}),
        (dict[str, list[Line]] | None, {"a": [{"count": 1}]}, {"a": [{"count": "x"}]}),
        (Iterable[int], [1], ["x"]),
        (LiteralString, "a", 1),
        (dict[str, any], {"a": [1]}, []),
        (Annotated[str, Field(pattern="^(?!admin)")], "me", "admin"),
    ],
)
def test_the_schema_and_the_check_agree(hint, good, bad):
    made = tool(taking(hint))
    schema = jsonschema.Draft202012Validator(made.spec.parameters)
    assert (schema.is_valid({"value": good}), schema.is_valid({"value": bad})) == (True, False)
    assert made._validate({"value": good}) == {"value": good}
    with pytest.raises(ValueError, match="value"):
        made._validate({"value": bad})


@pytest.mark.parametrize(
    ("hint", "texts"),
    [
        (Annotated[str, "A city."] | None, ["A city."]),
        (list[Annotated[str, "A city."]], ["A city."]),
        (Annotated[str, Doc("A city.")], ["A city."]),
        (Annotated[str, "A city.", Field(description="In English.", min_length=2)], ["A city.", "In English.", "minL"]),
        (Line, ["One line of an order."]),
    ],
)
def test_text_in_an_annotation_reaches_the_model(hint, texts):
    schema = repr(tool(taking(hint)).spec.parameters)
    assert [text for text in texts if text not in schema] == []


async def test_defaults_work_wherever_they_are_written():
    def page(size: Annotated[int, Field(default=3)], after: int = None):  # noqa: RUF013
        return [size, after]

    assert await result(page, after=None) == "[3,null]"


async def test_typed_args_are_a_list():
    def add(start: int, *numbers: int, twice: bool = False):
        return (start + sum(numbers)) * (1 + twice)

    assert await result(add, start=1, numbers=[2, "3"], twice=True) == "12"
    assert await result(add, start=1) == "1"


async def test_typed_keywords_are_checked():
    def order(**line: Unpack[Line]):
        return line

    def since(**days: datetime.date):
        return {name: day.year for name, day in days.items()}

    def loose(**things: socket.socket):
        return things

    assert (list(tool(order).spec.parameters["properties"]), tool(order).spec.parameters["required"]) == (
        ["count", "note"],
        ["count"],
    )
    assert await result(order, count="2") == '{"count":2}'
    assert await result(since, born="2020-01-02") == '{"born":2020}'
    assert await result(loose, a=1) == '{"a":1}'


def test_the_model_cannot_give_a_context_of_a_derived_type():
    class Mine(ToolContext): ...

    assert tool(taking(Mine)).spec.parameters["properties"] == {}


class Unfinished(BaseModel):
    part: "Missing"  # noqa: F821


class Holder(BaseModel, arbitrary_types_allowed=True):
    connection: socket.socket


@pytest.mark.parametrize(
    ("hint", "words"),
    [
        (socket.socket, r"no JSON form \(value\).*socket.*dataclasses.*functools.partial"),
        (Holder, r"no JSON form \(value\).*socket"),
        (Callable[[], int], r"no JSON form \(value\)"),
        (Unfinished, "'value'.*unknown type.*Missing.*import it at run time"),
        ("the name of a city", r"'value'.*is text, not a type: write Annotated"),
        ("datetime.day", "'value'.*no attribute 'day'"),
        ([str], r"'value'.*not a type: write one such as list\[str\]"),
        ((int, str), "'value'.*not a type"),
        (datetime, "'value'.*is datetime, which is not a type"),
        (Annotated[str, Field(pattern="(")], "'value'.*correct its annotation or its Field.*unterminated"),
        (Annotated[int, Field(discriminator="kind")], "'value'.*discriminated union"),
    ],
)
def test_each_refusal_names_the_parameter_and_its_own_cure(hint, words):
    with pytest.raises(ConfigurationError, match=words) as raised:
        tool(taking(hint))
    assert ("partial" in str(raised.value)) == ("no JSON form" in words)
    assert "arbitrary_types_allowed" not in str(raised.value)


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="pydantic takes any TypedDict there")
def test_a_typed_dict_that_cannot_be_adapted_names_its_replacement():
    @dataclass
    class Order:
        line: Line

    with pytest.raises(ConfigurationError, match="import TypedDict from typing_extensions"):
        tool(taking(Order))


def test_mistakes_around_the_function_are_named():
    with pytest.raises(ConfigurationError, match=r"'valeu'.*correct the partial"):
        tool(functools.partial(taking(int), valeu=1))
    with pytest.raises(ConfigurationError, match="Put @classmethod above @tool"):
        tool(classmethod(taking(int)))
