"""Schemas in the few keywords that every server reads. Arguments are still checked against the tool's own."""

import json
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from .protocol import ToolSpec
from .schemas import with_parts

Schema = dict[str, Any]

_DEFINITIONS = ("$defs", "definitions")
_MOST_EXPANSIONS = 500  # types that use each other many times would grow without bound


class _KeepReferences(Exception):
    """The schema cannot be written out."""


def plain_tool(tool: ToolSpec, *, anchored_only: bool) -> dict[str, Any]:
    """Ollama drops `$ref`, `const` and `oneOf` without a word, so no refusal could teach a dialect to avoid them."""
    parameters = _plain(json.dumps(tool.parameters))
    return {**dict(tool), "parameters": without_open_patterns(parameters) if anchored_only else parameters}


@lru_cache(maxsize=1024)
def _plain(text: str) -> Schema:
    root: Schema = json.loads(text)
    try:
        return _Expansion(root).whole()
    except (_KeepReferences, RecursionError):
        return root


class _Expansion:
    """Writes each reference out in its place, except inside the type that it refers to."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._count = 0
        self._recursive = False

    def whole(self) -> Schema:
        schema = self._expanded({key: self._root[key] for key in self._root if key not in _DEFINITIONS}, ("#",))
        definitions = {key: self._root[key] for key in _DEFINITIONS if key in self._root}
        return schema | definitions if self._recursive else schema

    def _expanded(self, schema: Schema, within: tuple[str, ...]) -> Schema:
        if isinstance(parts := schema.get("allOf"), list) and len(parts) == 1 and isinstance(parts[0], dict):
            return self._expanded(_beside(parts[0], schema, "allOf"), within)
        if isinstance(reference := schema.get("$ref"), str):
            target = self._target(reference)
            if reference in within:
                if reference != "#" and reference.split("/")[1] not in _DEFINITIONS:
                    raise _KeepReferences  # it points into the part that is being rewritten
                self._recursive = True
                return {"type": target["type"], **schema} if "type" in target else schema
            return self._expanded(_beside(target, schema, "$ref"), (*within, reference))
        plain = with_parts(schema, lambda part: self._expanded(part, within))
        if "const" in plain:
            plain["enum"] = [plain.pop("const")]
        if "oneOf" in plain and "anyOf" not in plain:
            plain["anyOf"] = plain.pop("oneOf")
        plain.pop("discriminator", None)  # its mapping holds references
        return plain

    def _target(self, reference: str) -> Schema:
        self._count += 1
        start, *path = unquote(reference).split("/")
        target: Any = self._root
        with suppress(LookupError, TypeError, ValueError):
            for step in path:
                target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
            if start == "#" and isinstance(target, dict) and self._count <= _MOST_EXPANSIONS:
                return target
        raise _KeepReferences


def _beside(inner: Schema, outer: Schema, keyword: str) -> Schema:
    """`inner` in place of the `keyword` of `outer`. A parameter's description comes before that of its type."""
    rest = {key: value for key, value in outer.items() if key != keyword}
    if rest.keys() & inner.keys() & {"properties", "required"}:
        raise _KeepReferences
    if inner.get("description") and rest.get("description") not in (None, "", inner["description"]):
        rest["description"] = f"{rest['description']}\n{inner['description']}"
    return inner | rest


def without_open_patterns(schema: Schema) -> Schema:
    """llama.cpp refuses a `pattern` that is not between ^ and $, so the model is told of it in words."""
    result = with_parts(schema, without_open_patterns)
    if isinstance(pattern := result.get("pattern"), str) and not (pattern[:1] == "^" and pattern[-1:] == "$"):
        del result["pattern"]
        result["description"] = f"{result.get('description', '')} Must match the regular expression {pattern}".strip()
    return result
