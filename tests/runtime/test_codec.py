import dataclasses
import enum
import math
from collections import deque
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Annotated, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID

import msgpack
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import AnyUrl, BaseModel, ConfigDict, Field, RootModel, SecretStr, computed_field, create_model

from runtime_core import CodeMissing, SerializationError
from runtime_core._codec import MessageTypes, pack, unpack
from runtime_core._envelope import FORMAT, Envelope, decode_envelope
from tests.runtime.actors import actor

T = TypeVar("T")
properties = settings(
    max_examples=100, deadline=None, database=None, derandomize=True, suppress_health_check=list(HealthCheck)
)


def travelled(message):
    sender, recipient = MessageTypes(), MessageTypes()
    recipient.add(type(message))
    envelope = decode_envelope(Envelope(FORMAT, "id", "send", *sender.encode(message)).encode())
    return recipient.decode(envelope.type_name, envelope.payload)


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 3


class Pair(NamedTuple):
    left: int
    right: date


@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    when: date = date(2030, 1, 1)


FIELDS = [
    (datetime, datetime(2030, 1, 2, 3, 4, 5, 6, UTC)), (datetime, datetime(2030, 1, 2)), (time, time(1, 2)),
    (timedelta, timedelta(days=-400, microseconds=1)), (UUID, UUID(int=7)), (Decimal, Decimal("0.10")),
    (Colour, Colour.RED), (Level, Level.HIGH), (Literal[Level.HIGH], Level.HIGH), (set[bytes], {b"\xff"}),
    (frozenset[UUID], frozenset([UUID(int=7)])), (deque[bytes], deque([b"\xff"])), (tuple[int, str], (1, "a")),
    (dict[int, str], {1: "a"}), (dict[tuple[int, int], str], {(1, 2): "a"}),
    (dict[UUID, date], {UUID(int=7): date.min}),
    (dict[Colour, int], {Colour.RED: 1}), (bytes, b"\xff\0"), (int, -(10**40)), (int, 2**64), (float, math.inf),
    (complex, 1 + 2j), (PurePosixPath, PurePosixPath("a/b")), (AnyUrl, AnyUrl("http://127.0.0.1/a")),
    (Pair, Pair(1, date.max)), (list[Point], [Point(1)]), (int | str, "1"), (bytes | str, "a"), (Point | None, None),
]  # fmt: skip


@pytest.mark.parametrize("hint, value", FIELDS, ids=lambda each: str(each)[:30])
def test_a_field_arrives_as_it_was_sent(hint, value):
    strict = create_model("Strict", field=hint, __config__=ConfigDict(strict=True, extra="forbid"))
    for cls in (create_model("Model", field=hint), strict, dataclasses.make_dataclass("Data", [("field", hint)])):
        arrived = travelled(cls(field=value)).field
        assert (arrived, type(arrived)) == (value, type(value))


class Aliased(BaseModel, extra="forbid", serialize_by_alias=True):
    order_id: int = Field(alias="orderId")
    day: date = Field(validation_alias="in", serialization_alias="out", strict=True)

    @computed_field
    def twice(self) -> int:
        return 2 * self.order_id


class Open(BaseModel, extra="allow"):
    __message_name__ = "shop.Open"


class Box(BaseModel, Generic[T]):
    item: T


class Pet(BaseModel):
    kind: Literal["pet"] = "pet"


class Parrot(Pet):
    kind: Literal["parrot"] = "parrot"
    words: int


class Home(BaseModel):
    pet: Annotated[Pet | Parrot, Field(discriminator="kind")]


class Cage(BaseModel):
    pet: Pet


@dataclasses.dataclass
class Derived:
    side: int
    area: int = dataclasses.field(init=False)

    def __post_init__(self):
        self.area = self.side**2


MESSAGES = [
    Aliased(**{"orderId": 1, "in": date.min}), Open(more=1), Box[Point](item=Point(1)), Home(pet=Parrot(words=3)),
    RootModel[list[int]]([1]), Derived(3), {(1, (2, 3)): [2**70]}, b"\xff", "", 0, False, None,
]  # fmt: skip


async def test_messages_as_users_write_them_arrive_as_they_were_sent(runtime):
    async def echo(self, message, ctx):
        return message

    id = await actor(runtime, echo)
    for message in MESSAGES:
        assert await runtime.send_message(message, id) == message
    assert math.isnan(await runtime.send_message(math.nan, id))


def test_stored_names_do_not_depend_on_modules():
    assert [MessageTypes().encode(message)[0] for message in (Open(), Point(1))] == ["shop.Open", "Point"]


def test_a_field_holds_only_what_its_declared_type_has():
    class Budgie(Pet):
        colour: str

    assert travelled(Cage(pet=Budgie(colour="blue"))) == Cage(pet=Pet())


@pytest.mark.parametrize(
    "message, cause",
    [
        (object(), "make it a pydantic model"),
        ({"when": date.min}, "a value of type date"),
        ("half \ud83d", "lone surrogate"),
        (Box(item="half \ud83d"), "lone surrogate"),
        (Box(item=object()), "object"),
        (Box[SecretStr](item="password"), "never stored"),
        (Point("one"), "Expected `int`"),
    ],
    ids=range(7),
)
def test_what_cannot_travel_is_refused_in_one_line(message, cause):
    with pytest.raises(SerializationError, match=cause) as caught:
        travelled(message)
    assert "\n" not in str(caught.value)


texts = st.text("a/\0 é€😀")
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts | st.binary()
keys = scalars | st.tuples(scalars, scalars)
plain = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=8)
few_texts = st.lists(texts, max_size=2)
envelopes = st.fixed_dictionaries(
    {
        "id": texts,
        "kind": st.sampled_from(["send", "publish", "response"]),
        "type_name": texts,
        "payload": plain,
        "reply_to": st.just("") | texts.map("type/{}".format),
        "reply_marks": few_texts,
        "chain": few_texts,
        "steps": st.none() | st.dictionaries(texts, st.binary(), max_size=2),
    }
).map(lambda fields: Envelope(FORMAT, **fields))


@properties
@given(plain)
def test_plain_data_survives(value):
    assert repr(unpack(pack(value, "it"))) == repr(value)


@properties
@given(envelopes, st.lists(scalars, max_size=3))
def test_an_envelope_survives_also_with_fields_from_a_later_release(envelope, later):
    assert decode_envelope(envelope.encode()) == envelope
    assert decode_envelope(pack([*envelope, *later], "it")) == envelope


@properties
@given(envelopes, st.integers(0, 60), st.binary(max_size=3), st.integers(0, 3))
def test_a_damaged_envelope_is_read_or_refused_and_never_crashes(envelope, at, noise, cut):
    data = envelope.encode()
    with pytest.raises(SerializationError):
        decode_envelope(data[: at % len(data)])
    with suppress(SerializationError, CodeMissing):
        assert decode_envelope(data[:at] + noise + data[at + cut :]).kind in ("send", "publish", "response")


def test_the_first_format_stays_readable():
    fields = [
        1,
        "id",
        "send",
        "Add",
        {"amount": 1},
        "a/b",
        "",
        "",
        "c/d",
        [],
        "",
        "",
        [],
        0.0,
        None,
        "",
        "done",
        "",
        "",
    ]
    expected = Envelope(1, "id", "send", "Add", {"amount": 1}, "a/b", reply_to="c/d", reply_marks=[], chain=[])
    assert decode_envelope(msgpack.packb(fields)) == expected
