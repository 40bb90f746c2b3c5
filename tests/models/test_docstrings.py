"""All that a tool's author wrote in its docstring reaches the model."""

import functools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from orchestrations import ToolContext, tool


def told(docstring):
    """The description, and the note on each parameter."""

    def close(number: str, reason: str = "", ctx: ToolContext = None, **options): ...

    close.__doc__ = docstring
    return described(close)


def described(fn):
    spec = tool(fn).spec
    return spec.description, [schema.get("description") for schema in spec.parameters["properties"].values()]


STYLES = {
    "Google": (
        "Args:\n    number (str): Its number,\n        in full.\n    reason: Why.\n    ctx: Hidden.\n",
        "Returns:\n    number: The balance.\n\nRaises:\n    LookupError: Frozen.\n\nExample:\n    >>> close('1')",
    ),
    "Google, not indented": ("Args:\nnumber: Its number,\n  in full.\nreason: Why.\n", "Returns: The balance."),
    "Google, with keywords": (
        "Arguments:\n  number:\n    Its number,\n    in full.\n\nKeyword Args:\n  reason (str, optional): Why.\n",
        "Warning:\n  Final.",
    ),
    "NumPy": (
        "Parameters\n----------\nnumber : str\n    Its number,\n    in full.\nreason\n    Why.\n",
        "Returns\n-------\nnumber : int\n    The balance.\n\nNotes\n-----\nFinal.",
    ),
    "Sphinx": (
        ":param number: Its number,\n    in full.\n:type number: str\n:param str reason: Why.\n",
        ":returns: The balance.\n:raises LookupError: Frozen.\n\n.. warning:: Final.",
    ),
    "Epydoc": ("@param number: Its number,\n    in full.\n@param reason: Why.\n", "@return: The balance."),
    "Markdown": ("## Parameters\n- `number`: Its number,\n  in full.\n- **reason** - Why.\n", "## Rules\n- Final."),
}


@pytest.mark.parametrize("style", STYLES)
def test_notes_go_to_their_parameters_and_all_else_stays(style):
    entries, rest = STYLES[style]
    description, notes = told(f"Close an account.\n\n{entries}\n{rest}\n\nAlways confirm first.")
    assert description == f"Close an account.\n\n{rest}\n\nAlways confirm first."
    assert notes == ["Its number,\nin full.", "Why."]


def test_what_belongs_to_no_parameter_stays_under_its_heading():
    left = "    Give both, or neither.\n    **options: Passed on.\n    force: One of the options."
    assert told(f"Close.\n\nArgs:\n    number: Its number.\n{left}\n    reason: Why.") == (
        f"Close.\n\nArgs:\n{left}",
        ["Its number.", "Why."],
    )


def test_a_docstring_may_begin_with_its_entries():
    assert told("Args:\n        number: Its number.\n    ") == ("", ["Its number.", None])


def test_a_type_in_the_docstring_is_kept_if_it_says_more_than_the_annotation():
    def sort(order: str, low: int, high: int, by):
        """
        Parameters
        ----------
        order : {'up', 'down'}
        low, high : int, in cents
            Bounds.
        by : str
        """

    assert described(sort)[1] == ["({'up', 'down'})", "(int, in cents) Bounds.", "(int, in cents) Bounds.", "(str)"]


def test_a_note_joins_the_description_of_a_field_under_its_alias():
    def send(db, sender: str = Field(alias="from", description="An address.")):
        """Send.

        Args:
            db: Hidden.
            sender: Never the customer's.
        """

    assert described(functools.partial(send, None)) == ("Send.", ["An address.\nNever the customer's."])


def test_classes_overriding_methods_and_bare_decorators_keep_their_docstrings():
    class Ticket:
        """Open a ticket."""

        def __init__(self, title: str):
            """:param title: One line."""

        def close(self):
            """Close it."""

    class Urgent(Ticket):
        def close(self): ...

    class Undocumented(BaseModel):
        title: str

    def bare(fn):
        return lambda *args, **kwargs: fn(*args, **kwargs)

    assert described(Ticket) == ("Open a ticket.", ["One line."])
    assert described(Urgent("").close) == described(bare(Ticket("").close)) == ("Close it.", [])
    assert described(Undocumented) == ("", [None])


LINES = ["", "Args:", "Parameters", "-----", "Returns:", "number: {}", "other: {}", ":param reason: {}", "{}", "- {}"]


@given(st.lists(st.tuples(st.sampled_from([0, 2, 4, 8]), st.sampled_from(LINES)), max_size=12))
def test_no_text_is_lost_however_a_docstring_is_laid_out(lines):
    text = "\n".join(" " * indent + line.format(f"rule {n} holds") for n, (indent, line) in enumerate(lines))
    assert sorted(re.findall(r"rule \d+", repr(told(text)))) == sorted(re.findall(r"rule \d+", text))
