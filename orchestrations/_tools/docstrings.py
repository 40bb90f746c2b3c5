"""A docstring, divided into the notes on its parameters and everything else.

Only an entry that is recognised is moved, and all other lines stay as they were written. A parser that rebuilds the
text from the sections it knows would drop the rest.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

_HEADING = re.compile(
    r"(#+ )?\**(args|arguments|params|parameters|attributes|kwargs|keyword (args|arguments)|other parameters)[:*]*",
    re.IGNORECASE,
)
_UNDERLINE = re.compile(r"-{3,}|={3,}")
_NAME = r"(?:\\?\*){0,2}(?P<names>\w+)"
# name (type): text, as in Google's style, or as an item of a Markdown list
_ENTRY = re.compile(rf"(?:[-*] +)?`?{_NAME}(?:\*\*|`)? *(?:\((?P<type>.*?)\))? *(?::|--? |– )(?P<text>.*)")
# name, other : type, with the text below it
_NUMPY_ENTRY = re.compile(r"\*{0,2}(?P<names>\w+(?:, *\w+)*)(?: *:(?P<type>.*))?(?P<text>)")
# :param type name: text, as in Sphinx, or @param name: text, as in Epydoc
_FIELD = re.compile(rf"[:@](?:param|parameter|arg|argument|key|keyword) +(?:(?P<type>[^:]+) +)?{_NAME} *:(?P<text>.*)")
_TYPE_FIELD = re.compile(rf"[:@]type +{_NAME} *:(?P<type>.*)(?P<text>)")


@dataclass(frozen=True, slots=True)
class Docstring:
    """`notes` and `types` are by the parameters' names."""

    description: str
    notes: dict[str, str]
    types: dict[str, str]


def read_docstring(text: str, parameters: Collection[str]) -> Docstring:
    """An entry for a name that is not among `parameters`, such as one of `**kwargs`, stays in the description."""
    lines = text.splitlines()
    notes: dict[str, str] = {}
    types: dict[str, str] = {}
    kept: list[str] = []
    heading: list[str] = []  # held back, as it is dropped if nothing is left under it
    style, margin, at = None, 0, 0
    while at < len(lines):
        line, end = lines[at].strip(), at + 1
        underlined = end < len(lines) and bool(_UNDERLINE.fullmatch(lines[end].strip()))
        entry = style.fullmatch(line) if style and not underlined else None
        entry = entry or _FIELD.fullmatch(line) or _TYPE_FIELD.fullmatch(line)
        names = re.split(", *", entry["names"]) if entry else []
        if entry and all(name in parameters for name in names):
            end = _end_of_entry(lines, at)
            note = "\n".join(each.strip() for each in [entry["text"], *lines[at + 1 : end]]).strip()
            for name in names:
                notes[name] = f"{notes.get(name, '')}\n{note}".strip()
                types[name] = (entry["type"] or types.get(name, "")).strip()
        elif _HEADING.fullmatch(line):
            end += underlined
            style, margin, heading = _NUMPY_ENTRY if underlined else _ENTRY, _indent(lines[at]), lines[at:end]
        elif not line:
            kept.append("")
        # At the heading's margin, a line such as "Returns: the total" only looks like an entry.
        elif style and (_indent(lines[at]) > margin or (entry and not line[0].isupper())):
            end = _end_of_entry(lines, at)
            kept += [*heading, *lines[at:end]]
            heading = []
        else:
            style, heading = None, []
            kept.append(lines[at])
        at = end
    return Docstring(re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip(), notes, types)


def _end_of_entry(lines: list[str], start: int) -> int:
    """An entry goes on for as long as the lines are indented further."""
    end = start + 1
    for at in range(end, len(lines)):
        if lines[at].strip():
            if _indent(lines[at]) <= _indent(lines[start]):
                break
            end = at + 1
    return end


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
