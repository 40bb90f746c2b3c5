"""A tool that is made from another keeps that one's options."""

import functools
import inspect
from functools import partial

import pytest

from orchestrations import ChatAgent, Deadline, Tool, tool
from orchestrations.testing import ScriptedModel, call
from runtime_core import ConfigurationError
from tests.support.waiting import next_event

DAY = Deadline(seconds=86_400)
GUARDS = {"requires_approval": True, "deadline": DAY, "repeatable": False}
paid = []


@pytest.fixture(autouse=True)
def nothing_paid():
    paid.clear()


@tool(name="pay_back", description="Gives money back.", timeout=30, **GUARDS)
def refund(order: str, shop: str = "main") -> str:
    """Refund an order.

    Args:
        order: Its number.
    """
    paid.append(order)
    return "Refunded."


def logged(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


def bare(fn):
    async def wrapper(*args, **kwargs):
        result = fn(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    return wrapper


def bare_for_methods(fn):
    return lambda self, *args, **kwargs: fn(self, *args, **kwargs)


class Counted:
    """Counts calls."""

    __slots__ = ("inner",)

    def __init__(self, inner):
        self.inner = inner

    def __call__(self, *args, **kwargs):
        return self.inner(*args, **kwargs)


class Till:
    @tool(name="pay_back", description="Gives money back.", timeout=30, **GUARDS)
    def refund(self, order: str, shop: str = "main") -> str:
        paid.append(order)
        return "Refunded."

    decorated = logged(refund)
    undecorated = bare(refund)
    with_self = bare_for_methods(refund)
    north = functools.partialmethod(refund, shop="north")

    @classmethod
    @tool(name="pay_back", description="Gives money back.", timeout=30, **GUARDS)
    def of_class(cls, order: str, shop: str = "main") -> str:
        return cls().refund(order)

    def by_method(self, order: str):
        return self.refund(order)

    @tool
    def by_tool(self, order: str):
        return self.refund(order)

    def look_up(self, order: str):
        return order.refund, refund.name


@functools.wraps(refund)
def narrowed(order):
    return refund(order, "north")


BOTH, ONE = ["order", "shop"], ["order"]
WRAPPED = {
    "tool": (tool(refund), BOTH),
    "Tool": (Tool(refund), BOTH),
    "partial": (partial(refund, shop="north"), ONE),
    "wraps": (logged(refund), BOTH),
    "no wraps": (bare(refund), BOTH),
    "mixed chain": (logged(bare(logged(tool(bare(refund))))), BOTH),
    "wraps of a partial": (logged(partial(refund, shop="north")), ONE),
    "partial of no wraps": (partial(bare(refund), shop="north"), ONE),
    "updated partial": (functools.update_wrapper(partial(refund, shop="north"), refund), ONE),
    "fewer parameters": (narrowed, ONE),
    "cache": (functools.lru_cache(refund), BOTH),
    "object": (Counted(refund), BOTH),
    "__call__": (refund.__call__, BOTH),
    "method": (tool(Till().refund), BOTH),
    "wraps of a method": (logged(Till().refund), BOTH),
    "wraps in a class": (Till().decorated, BOTH),
    "no wraps in a class": (Till().undecorated, BOTH),
    "no wraps, with self": (Till().with_self, BOTH),
    "partialmethod": (Till().north, ONE),
    "instance by partial": (partial(Till.refund, Till()), BOTH),
    "classmethod": (Till.of_class, BOTH),
}


def closing_over(fn):
    def north(order: str):
        return fn(order, "north")

    return north


def run_with(fn, order: str):
    return fn(order)


def through_helper(order: str, again: bool = False):
    return through_helper(order) if again else narrowed(order)


till = Till()
CALLING = {
    "helper": through_helper,
    "attribute": tool(lambda order: till.refund(order), name="north"),
    "lambda": tool(lambda order: refund(order, "north"), name="north"),
    "comprehension": tool(lambda order: [refund(each) for each in [order]], name="north"),
    "closure": closing_over(logged(refund)),
    "argument of a partial": partial(run_with, refund),
    "method": Till().by_method,
    "decorated method": Till().by_tool,
}


@pytest.mark.parametrize("form", WRAPPED)
def test_a_wrapped_tool_keeps_its_options_and_its_schema(form):
    fn, parameters = WRAPPED[form]
    made = tool(fn)
    assert (made.name, made.spec.description, made.timeout) == ("pay_back", "Gives money back.", 30)
    assert {option: getattr(made, option) for option in GUARDS} == GUARDS
    assert list(made.spec.parameters["properties"]) == parameters
    assert made.spec.parameters["properties"]["order"]["type"] == "string"


@pytest.mark.parametrize("form", CALLING)
def test_a_function_that_calls_a_tool_keeps_its_guards_alone(form):
    made = tool(CALLING[form])
    assert {option: getattr(made, option) for option in GUARDS} == GUARDS
    assert (made.name != "pay_back", made.timeout) == (True, None)


@pytest.mark.parametrize("fn", [*(fn for fn, _ in WRAPPED.values()), *CALLING.values()], ids=[*WRAPPED, *CALLING])
async def test_nothing_is_paid_before_a_person_agrees(fn, start):
    model = ScriptedModel(lambda request: call(request.tools[0].name, order="A1"), "Done.")
    run = await start(ChatAgent("a", model=model, tools=[fn]))
    request = (await next_event(run, "request")).request
    assert paid == []
    await run.answer(request.id, approve=True)
    await run.get()
    assert paid == ["A1"]


def test_a_neighbour_of_a_guarded_tool_is_not_guarded():
    made = tool(Till().look_up)
    assert (made.requires_approval, made.repeatable) == (False, True)


def test_options_that_are_given_win_even_if_they_are_the_defaults():
    free = tool(refund, name="free", requires_approval=False, timeout=None, deadline=None)
    assert (free.name, free.requires_approval, free.timeout, free.deadline) == ("free", False, None, None)
    assert not free.repeatable
    assert not tool(logged(free)).requires_approval
    assert not tool(closing_over(refund), requires_approval=False).requires_approval
    assert refund.requires_approval


def test_retries_never_repeat_what_is_not_repeatable():
    retried = tool(refund, repeatable=True, retries=2)
    assert (tool(retried).retries, tool(retried, repeatable=False).retries) == (2, 0)
    with pytest.warns(UserWarning, match="pass repeatable=True"):
        assert tool(logged(refund), retries=2).retries == 0
    with pytest.raises(ConfigurationError, match="pass repeatable=True"):
        tool(narrowed, retries=2, repeatable=False)


def test_a_tool_that_is_only_listed_lends_no_guards():
    def helper(case: str):
        return ChatAgent(case, model=ScriptedModel(), tools=[refund, narrowed])

    def beside_a_list(order: str):
        return run_with(refund, [order, "A2"])

    def with_unpacked_arguments(order: str):
        return run_with(refund, *[order])

    assert [tool(fn).requires_approval for fn in (helper, beside_a_list, with_unpacked_arguments)] == [
        False,
        True,
        True,
    ]


def test_a_wrapper_may_have_its_own_name_and_docstring():
    for wrapper in (partial(refund, shop="north"), logged(refund), bare(refund)):
        wrapper.__name__ = "north"
        assert tool(wrapper).name == "north"
        wrapper.__doc__ = "For the north."
        made = tool(wrapper)
        assert (made.name, made.spec.description, made.requires_approval) == ("north", "For the north.", True)


@tool(requires_approval=lambda arguments: arguments.get("amount", 0) > 100)
def pay(amount: int, to: str):
    return "Paid."


@functools.wraps(pay)
def pay_a_lot(to):
    return pay(500, to)


@pytest.mark.parametrize(
    ("fn", "arguments", "asks"),
    [
        (partial(pay, amount=500), {}, True),
        (partial(pay, 500), {}, True),
        (partial(pay, 5), {}, False),
        (logged(partial(tool(partial(pay, 500)))), {}, True),
        (bare(pay), {"amount": 500}, True),
        (bare(pay), {"amount": 5}, False),
        (pay_a_lot, {}, True),
    ],
)
async def test_a_condition_for_approval_sees_what_a_wrapper_fixed(fn, arguments, asks, start):
    model = ScriptedModel(call("pay", to="us", **arguments), "Done.")
    run = await start(ChatAgent("a", model=model, tools=[fn]))
    first = await anext(event async for event in run.events() if event.type in ("request", "tool_result"))
    assert (first.type, first.text == "Paid.") == (("request", False) if asks else ("tool_result", True))


async def test_the_model_cannot_replace_what_a_partial_fixed_under_a_decorator(answer):
    def orders(user: str):
        return user

    model = ScriptedModel(call("orders", user="another"), lambda request: request.messages[-1].content)
    told = await answer(ChatAgent("a", model=model, tools=[logged(partial(orders, user="me"))]))
    assert told.startswith("Error: the arguments do not fit. user")


def test_making_a_tool_does_not_load_the_lazy_objects_that_it_uses():
    class Lazy:
        def __getattribute__(self, name):
            raise RuntimeError("Not configured yet.")

    settings = Lazy()

    def show():
        return str(settings), settings.region

    assert not tool(show).requires_approval
