"""Teams as a tree of text, as Mermaid or as JSON."""

from collections.abc import Mapping, Sequence

from rich.text import Text
from rich.tree import Tree

from orchestrations import AppInfo, Client, MemberInfo, NotFound
from orchestrations.internal import draw

from ..terminal import one_line
from .screen import Screen, print_json


async def print_registered(client: Client, name: str | None, form: str) -> None:
    known = [(app, team) for app in await client.apps() for team in app.orchestrations]
    found = [(app, team) for app, team in known if name in (None, app.name, team, f"{app.name}.{team}")]
    if not found:
        advice = f"Choose from {_names(known)}" if known else "None is registered: start a worker, or give an APP"
        raise NotFound(f"There is no orchestration{f' {name!r}' if name else ''}. {advice}.")
    print_graphs(found, form)


def print_graphs(teams: Sequence[tuple[AppInfo, str]], form: str) -> None:
    if form == "json":
        return print_json({"items": [_data(app, team) for app, team in teams], "next": None})
    screen = Screen()
    for index, (app, team) in enumerate(teams):
        if index:
            screen.print()
        if form == "mermaid":
            print(draw(team, app.members))
        else:
            screen.print(_tree(app.members[team], app.members, f"{app.name}.{team}"))


def _names(teams: Sequence[tuple[AppInfo, str]]) -> str:
    return ", ".join(f"{app.name}.{team}" for app, team in teams)


def _data(app: AppInfo, team: str) -> dict[str, object]:
    names = [team]
    for name in names:
        names += [part for part in app.members[name].members if part not in names]
    members = {name: app.members[name].model_dump(mode="json") for name in names}
    return {"app": app.name, "orchestration": team, "members": members, "mermaid": draw(team, app.members)}


def _tree(member: MemberInfo, members: Mapping[str, MemberInfo], title: str, targets: Sequence[str] = ()) -> Tree:
    label = Text.assemble((one_line(title), "bold"), (f" ({one_line(member.kind)})", "dim"))
    if targets:
        label.append(f" → {one_line(', '.join(targets))}", "cyan")
    if member.description:
        label.append(f"  {one_line(member.description)}", "dim")
    tree = Tree(label)
    for name in member.members:
        onward = [target for source, target in member.edges if source == name and target]
        tree.children.append(_tree(members[name], members, name if member.edges else f"tool: {name}", onward))
    return tree
