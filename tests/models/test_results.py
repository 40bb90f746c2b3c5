"""What a tool returns reaches the model whole, or its author gets an error."""

import collections
import enum
import itertools
import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, SecretStr

from orchestrations import ChatAgent, tool
from orchestrations._tools.base import UnusableResult
from orchestrations.testing import ScriptedModel, call

Line = collections.namedtuple("Line", "item count")
LAMP = {"item": "lamp", "count": 3}


@pytest.fixture
def heard(answer):
    async def heard(fn):
        model = ScriptedModel(call("get"), lambda request: request.messages[-1].content)
        return json.loads(await answer(ChatAgent("a", model=model, tools=[tool(fn, name="get")])))

    return heard


def query(sql):
    db = sqlite3.connect(":memory:")
    db.row_factory = sqlite3.Row
    return db.execute(sql)


class Table:
    """The part of a pandas DataFrame that is used. Like one, it shows only a little of itself as text."""

    class Index(list):
        names = (None,)

    def __init__(self, columns, rows, index=None):
        self.columns, self.rows, self.index = columns, rows, self.Index(index or range(len(rows)))

    def __len__(self):
        return len(self.rows)

    def __str__(self):
        return "..."

    def itertuples(self, index, name):
        return iter(self.rows)

    def reset_index(self, allow_duplicates):
        return Table(["index", *self.columns], [(key, *row) for key, row in zip(self.index, self.rows, strict=True)])


class Array:
    dtype = shape = ()

    def tolist(self):
        return [[1, 2], [3, 4]]


class Record:
    """As database drivers have them: it has keys, but iterates over its values."""

    def keys(self):
        return LAMP.keys()

    def __getitem__(self, key):
        return LAMP[key]

    def __iter__(self):
        return iter(LAMP.values())


class Query:
    def __iter__(self):
        yield LAMP


class Money:
    def __str__(self):
        return "5 EUR"


class Opaque:
    def __init__(self):
        self.password = "hunter2"


class Entity(Opaque):
    _sa_class_manager = None

    def __repr__(self):
        return "Entity(1)"


class Exported(Entity):
    def to_dict(self):
        return LAMP


class Sparse(Money):
    shape = (9, 9)


@dataclass
class Box:
    content: object


class Report(BaseModel):
    content: object
    pin: SecretStr = SecretStr("1234")


DATA = {
    "rows": (lambda: query("select 'lamp' item, 3 count").fetchall(), [LAMP]),
    "cursor": (lambda: query("select 'lamp' item, 3 count"), [LAMP]),
    "columns of one name": (lambda: query("select 1 id, 2 id").fetchone(), [["id", 1], ["id", 2]]),
    "keys of one text": (lambda: {1: "a", "1": "b"}, [["1", "a"], ["1", "b"]]),
    "other keys": (lambda: {date.min: 1, (1, "a"): 2}, {"0001-01-01": 1, "1,a": 2}),
    "table": (lambda: Table(["n"], [(n,) for n in range(1000)]), [{"n": n} for n in range(1000)]),
    "indexed table": (lambda: Table(["n"], [(1,)], index=["May"]), [{"index": "May", "n": 1}]),
    "array": (Array, [[1, 2], [3, 4]]),
    "record": (Record, LAMP),
    "named tuple": (lambda: Line(**LAMP), LAMP),
    "namespace": (lambda: SimpleNamespace(**LAMP), LAMP),
    "to_dict": (Exported, LAMP),
    "query": (Query, [LAMP]),
    "iterators": (
        lambda: [map(str, [1]), {"a": 1}.values(), range(2), collections.deque([1]), {1}],
        [["1"], [1], [0, 1], [1], [1]],
    ),
    "own text": (lambda: [Money(), Decimal("1.10"), enum.Enum("Size", {"S": "small"}).S], ["5 EUR", "1.10", "small"]),
    "bytes": (lambda: {"text": "é".encode(), "id": bytearray(b"\xff")}, {"text": "é", "id": r"b'\xff'"}),
    "nested": (lambda: Box(Report(content=Record())), {"content": {"content": LAMP, "pin": "**********"}}),
}


@pytest.mark.parametrize("kind", DATA)
async def test_the_model_gets_all_the_data(kind, heard):
    fn, data = DATA[kind]
    assert await heard(fn) == data


async def test_async_results_are_read_to_their_end(heard):
    async def pages():
        yield Record()
        yield Record()

    async def returns_pages():
        return pages()

    assert await heard(returns_pages) == await heard(lambda: pages()) == [LAMP, LAMP]


def closed_cursor():
    with closing(query("select 1")) as cursor:
        return cursor


def circle():
    items = []
    items.append(items)
    return items


async def endless():
    while True:
        yield 1


UNUSABLE = {
    "object": (Opaque, "type Opaque has no JSON form. The tool's author must return text, lists, dicts"),
    "nested object": (lambda: {"a": [Box(Report(content=Opaque()))]}, "type Opaque has no JSON form"),
    "abridged text": (Sparse, "type Sparse has no JSON form"),
    "ORM": (lambda: [Entity()], "type Entity is an object of an ORM.*the columns that the model may see"),
    "file": (lambda: b"\x89PNG" * 100, "type bytes is not UTF-8 text.*save it"),
    "endless": (itertools.count, "type count has more than 100,000 items.*one page"),
    "endless async": (lambda: endless(), "type async_generator has more than 100,000 items"),
    "closed": (closed_cursor, "type Cursor could not be read.*closed cursor"),
    "circle": (circle, "type list contains itself"),
}


@pytest.mark.parametrize("kind", UNUSABLE)
async def test_what_cannot_be_sent_is_named_with_its_cure(kind):
    fn, words = UNUSABLE[kind]
    with pytest.raises(UnusableResult, match=f"^get ran, .*{words}") as raised:
        await tool(fn, name="get")._run({}, None)
    assert "hunter2" not in str(raised.value)


async def test_an_unusable_result_warns_and_is_neither_retried_nor_called_a_failure(start):
    calls = []

    @tool(retries=3)
    def pay():
        calls.append("paid")
        return Opaque()

    model = ScriptedModel(call("pay"), lambda request: request.messages[-1].content)
    run = await start(ChatAgent("a", model=model, tools=[pay]))
    told = (await run.get()).content
    assert (calls, told.startswith("pay ran")) == (["paid"], True)
    assert [event.text async for event in run.events() if event.type == "warning"] == [told]
