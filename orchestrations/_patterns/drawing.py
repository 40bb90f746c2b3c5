"""A team as a Mermaid flowchart."""

import re
from collections.abc import Iterator, Mapping

from .._agents.member import MemberInfo


def draw(name: str, members: Mapping[str, MemberInfo]) -> str:
    """`members` describes the team `name` and everyone in it, as an app's record does."""
    return "\n".join(["flowchart TD", *_lines(members[name], "n", members, "    ")])


def _lines(member: MemberInfo, id: str, members: Mapping[str, MemberInfo], indent: str) -> Iterator[str]:
    # Ids come from positions, since a name can hold anything, and one agent can be in two teams.
    ids = {name: f"{id}_{index}" for index, name in enumerate(member.members)}
    if not member.edges:
        yield f'{indent}{id}["{_label(member.name)}"]'
        for name, tool in ids.items():
            yield from _lines(members[name], tool, members, indent)
            yield f"{indent}{id} -. tool .-> {tool}"
        return
    inner = indent + "    "
    yield f'{indent}subgraph {id}["{_label(member.name)}"]'
    yield f'{inner}{id}_team(["{_label(member.kind.removesuffix("Orchestration") or member.kind)}"])'
    for name, part in ids.items():
        yield from _lines(members[name], part, members, inner)
    for edge in dict.fromkeys(member.edges):
        source, target = (ids.get(name or "", f"{id}_team") for name in edge)
        yield f"{inner}{source} --> {target}"
    yield f"{indent}end"


def _label(text: str) -> str:
    return re.sub(r"[^\w .,'-]", lambda found: f"#{ord(found[0])};", text)
