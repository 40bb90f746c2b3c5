"""Telling a model who is in a team, and reading whom it chose."""

import json
import re
import unicodedata
from collections.abc import Collection, Mapping

_DRESS = " *_`'\""


def roster(members: Mapping[str, str]) -> str:
    """As JSON, so that no description can pass for a part of the prompt."""
    return json.dumps(dict(members), ensure_ascii=False, indent=1)


def listed(names: Collection[str]) -> str:
    return json.dumps(list(names), ensure_ascii=False)


def fill(prompt: str, **values: str) -> str:
    """Replace each `{name}`, in one pass: braces in the values, and other braces in the prompt, stay as they are."""
    return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), prompt)


def match_speaker(said: str, names: Collection[str]) -> str:
    """The one name that `said` means, however it is dressed. Raises `ValueError`, worded for the model."""
    # Exactly first, for names that differ only by case or punctuation.
    for exact in (said, said := said.strip(), said.strip(_DRESS), said.strip(_DRESS + ".")):
        if exact in names:
            return exact
    text = _plain(said)
    found = [name for name in names if _plain(name) and f" {_plain(name)} " in f" {text} "]
    # "the senior editor" mentions "editor" too.
    for longer in sorted(found, key=len, reverse=True):
        rest = f" {text} ".replace(f" {_plain(longer)} ", " ")
        if all(name == longer or f" {_plain(name)} " not in rest for name in found):
            if [_plain(name) for name in found].count(_plain(longer)) == 1:
                return longer
            break
    problem = f"{said[:100]!r} names several members" if found else f"{said[:100]!r} is not a member"
    raise ValueError(f"{problem if said else 'no next speaker is named'}; choose exactly one of {listed(names)}")


def _plain(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(
        "".join(" " if unicodedata.category(each)[0] in "PZC" or each == "`" else each for each in folded).split()
    )
