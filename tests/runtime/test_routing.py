import asyncio
from typing import Annotated, Literal, NewType, TypedDict

import pytest
from pydantic import BaseModel

from runtime_core import (
    AgentId,
    AgentType,
    CantHandleException,
    ConfigurationError,
    CoreRuntime,
    DropMessage,
    HandlerFailed,
    InterventionHandler,
    MessageDroppedException,
    RoutedAgent,
    TopicId,
    TypePrefixSubscription,
    TypeSubscription,
    event,
    message_handler,
    rpc,
)
from tests.runtime.actors import Add, Counter, Total, actor, counter, inbox


class Animal(BaseModel):
    name: str = ""


class Dog(Animal):
    tricks: int = 0


class Cat(Animal):
    pass


class Rock(BaseModel):
    pass


class Size(TypedDict):
    width: int


Count = NewType("Count", int)


class Zoo(RoutedAgent):
    @rpc
    async def any_animal(self, message: Animal, ctx) -> str:
        return f"animal {message!r}"

    @rpc(match=lambda message, ctx: message.name == "Tom")
    async def tom(self, message: Cat, ctx) -> str:
        return "Tom"

    @message_handler
    async def either(self, message: Rock | Count, ctx) -> str | None:
        return type(message).__name__

    @rpc
    async def sized(self, message: Annotated[Literal["size"], "a word"], ctx) -> Size:
        return {"width": 3}

    @rpc
    async def careless(self, message: float, ctx) -> str:
        return message

    @rpc(strict=False)
    async def lenient(self, message: bytes, ctx) -> str:
        return message

    @event
    async def heard(self, message: Add, ctx) -> None:
        ctx.tell(message.amount, AgentId("inbox", "a"))


@pytest.fixture
async def zoo(runtime):
    await Zoo.register(runtime, "zoo", Zoo)
    return AgentId("zoo", "a")


async def test_a_message_reaches_its_most_specific_matching_handler(runtime, zoo):
    assert isinstance(runtime, CoreRuntime)
    assert await runtime.send_message(Cat(name="Tom"), zoo) == "Tom"
    assert await runtime.send_message(Cat(name="Kit"), zoo) == "animal Cat(name='Kit')"
    assert await runtime.send_message(Rock(), zoo) == "Rock"
    assert await runtime.send_message(7, zoo) == "int"
    assert await runtime.send_message("size", zoo) == {"width": 3}


async def test_a_subclass_reaches_its_parents_handler_in_another_process(process):
    await Zoo.register(await process(), "zoo", Zoo)
    assert await (await process()).send_message(Dog(tricks=2), AgentId("zoo")) == "animal Dog(name='', tricks=2)"


async def test_strict_handlers_must_return_their_declared_type(runtime, zoo):
    with pytest.raises(HandlerFailed, match="careless returned float, not str"):
        await runtime.send_message(1.5, zoo)
    assert await runtime.send_message(b"x", zoo) == b"x"


async def test_events_take_only_published_messages_and_rpcs_only_sent_ones(runtime, zoo):
    box = await inbox(runtime)
    for unhandled in (Add(), [1]):
        with pytest.raises(CantHandleException, match="zoo/a has no handler"):
            await runtime.send_message(unhandled, zoo)
    await runtime.publish_message(1.5, TopicId("zoo:news", "a"))  # `careless` would fail on it
    await runtime.publish_message(Add(amount=4), TopicId("zoo:news", "a"))
    assert await box.next() == 4
    assert not (await runtime.store.dead_letters()).items


async def test_actors_are_made_on_first_use_and_once_per_key(runtime):
    made = []

    async def factory():
        made.append(Counter())
        return made[-1]

    assert await Counter.register(runtime, "counter", factory) == AgentType("counter")
    first = await runtime.get("counter", "a")
    assert not made
    assert [await runtime.send_message(Add(), id) for id in (first, first, AgentId("counter", "b"))] == [
        Total(1),
        Total(2),
        Total(1),
    ]
    await runtime.get("counter", "c", lazy=False)
    assert [each.id.key for each in made] == ["a", "b", "c"]
    assert await runtime.try_get_underlying_agent_instance(first, Counter) is made[0]
    assert (await runtime.agent_metadata(first)).description == "Counts."


async def test_wrong_declarations_are_refused_with_the_way_out(runtime):
    class Unhinted(RoutedAgent):
        @rpc
        async def take(self, message, ctx): ...

    await counter(runtime)
    with pytest.raises(ConfigurationError, match="already registered"):
        await counter(runtime)
    with pytest.raises(ConfigurationError, match="pass a factory"):
        Counter()
    with pytest.raises(ConfigurationError, match="needs a type hint"):
        await Unhinted.register(runtime, "unhinted", Unhinted)
    with pytest.raises(ConfigurationError, match="async def"):
        rpc(lambda self, message, ctx: None)
    with pytest.raises(ConfigurationError, match="__message_name__"):
        runtime.add_message_types(type("Add", (BaseModel,), {}))
    await Counter.register(runtime, "impostor", Zoo)
    with pytest.raises(HandlerFailed, match="not a Counter"):
        await runtime.send_message(Add(), AgentId("impostor"))


@pytest.mark.parametrize("type, key", [("", "a"), ("a/b", "a"), ("a", ""), ("a", "/b"), ("a", 1), ("a", "\ud83d")])
def test_an_impossible_address_is_refused(type, key):
    with pytest.raises(ConfigurationError):
        AgentId(type, key)


async def test_any_text_can_be_a_key(runtime):
    await counter(runtime)
    keys = ["a b", "a/b/c", "{x}", "*", "%s", "été 😀", "a\nb", "a\0b", "a:b"]
    assert [await runtime.send_message(Add(), AgentId("counter", key)) for key in keys] == [Total(1)] * len(keys)
    assert set((await runtime.save_state())["agents"]) == {f"counter/{key}" for key in keys}


async def test_a_publish_reaches_each_subscriber_of_that_moment_once(runtime):
    exact, both, late = [await inbox(runtime, name, "room") for name in ("exact", "both", "late")]
    leaving = TypeSubscription("news", "exact")
    for rule in (leaving, leaving, TypeSubscription("news", "both"), TypePrefixSubscription("ne", "both")):
        await runtime.add_subscription(rule)
    await runtime.publish_message(1, TopicId("news", "room"), message_id="first")
    await runtime.publish_message(2, TopicId("newsletter", "room"))
    await runtime.publish_message(3, TopicId("news", "room"), sender=both.id)
    await runtime.add_subscription(TypeSubscription("news", "late"))
    await runtime.remove_subscription(leaving.id)
    await runtime.publish_message(4, TopicId("news", "room"))
    await runtime.publish_message(5, TopicId("news", "room"), message_id="first")

    assert [await box.rest() for box in (exact, both, late)] == [[1, 3], [1, 2, 4], [4]]
    first, second = exact.contexts
    assert (first.topic_id, first.is_rpc, first.message_id) == (TopicId("news", "room"), False, "first")
    assert (first.sender, second.sender) == (None, both.id)
    with pytest.raises(ConfigurationError, match="no subscription"):
        await runtime.remove_subscription(leaving.id)


async def test_subscriptions_outlive_the_process_that_added_them(process):
    first = await process()
    await first.add_subscription(TypeSubscription("news", "inbox"))
    await first.close()
    await (await process()).publish_message("kept", TopicId("news", "a"))
    assert await (await inbox(await process())).next() == "kept"


async def test_a_publish_has_one_outcome_per_recipient(runtime):
    box = await inbox(runtime)
    await counter(runtime)
    await Zoo.register(runtime, "zoo", Zoo)
    for type in ("counter", "zoo"):
        await runtime.add_subscription(TypeSubscription("news", type))
    await runtime.publish_message(Rock(), TopicId("news", "b"), reply_to=box.id, message_id="m")
    outcomes = [await box.next(), await box.next()]
    assert {(each.message_id, str(each.recipient), each.status, each.value) for each in outcomes} == {
        ("m", "counter/b", "done", None),
        ("m", "zoo/b", "done", "Rock"),
    }
    assert await box.rest() == []


class Censor(InterventionHandler):
    async def on_send(self, message, *, message_context, recipient):
        return DropMessage if message == "drop" else f"{message} sent" if recipient.type == "echo" else message

    async def on_publish(self, message, *, message_context):
        return DropMessage if message == "drop" else f"{message} on {message_context.topic_id.type}"

    async def on_response(self, message, *, sender, recipient):
        return DropMessage if message == "secret sent" else f"{message} by {sender}"


async def echo(self, message, ctx):
    return message


async def test_interventions_change_or_drop_sends_publishes_and_responses(make_runtime):
    runtime = await make_runtime(intervention_handlers=[Censor()])
    id, box = await actor(runtime, echo), await inbox(runtime)
    assert await runtime.send_message("hello", id) == "hello sent by echo/a"
    for dropped in ("drop", "secret"):
        with pytest.raises(MessageDroppedException, match="Censor dropped"):
            await runtime.send_message(dropped, id)
    await runtime.publish_message("drop", TopicId("inbox:x", "a"))
    await runtime.publish_message("hello", TopicId("inbox:x", "a"))
    assert await box.rest() == ["hello on inbox:x"]
    await runtime.tell("drop", id, reply_to=box.id)
    assert (await box.next()).status == "failed"


async def test_interventions_see_what_handlers_send(make_runtime):
    runtime = await make_runtime(intervention_handlers=[Censor()])
    id, box = await actor(runtime, echo), await inbox(runtime)

    async def relay(self, message, ctx):
        ctx.tell("drop", box.id)
        ctx.tell(await self.send_message(message, id), box.id)

    await runtime.send_message("hello", await actor(runtime, relay))
    assert await box.rest() == ["hello sent by echo/a"]


async def test_an_actor_takes_one_turn_at_a_time_in_the_order_sent(process):
    seen = []

    async def orderly(self, message, ctx):
        seen.append(message)
        await asyncio.sleep(0)
        seen.append(message)

    for _ in range(2):
        id = await actor(await process(), orderly)
    client = await process()
    await asyncio.gather(*(client.tell(n, id) for n in range(50)), client.send_message(50, id))
    assert seen == sorted([*range(51)] * 2)
