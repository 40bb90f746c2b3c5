"""The edges of a graph, and the checks that it can run."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

from runtime_core import ConfigurationError

from .._agents.member import Member
from .._messages import ChatMessage
from .options import check_function, check_limit


class Edge:
    """When `source` has replied, `target` is given the reply.

    Args:
        source: Several make a join, which waits for a reply from each that is going to give one.
        target: Several make a fan-out.
        when: The edge is followed only if this is true of the reply; for a join, of the last source's.
        otherwise: It is followed only if no other edge from its source is. With `when`, the first that holds wins,
            which makes a switch.
        max_times: How often it may be followed in one run. Every loop needs an edge with this limit.
    """

    def __init__(
        self,
        source: Member | Iterable[Member],
        target: Member | Iterable[Member],
        *,
        when: Callable[[ChatMessage], bool | Awaitable[bool]] | None = None,
        otherwise: bool = False,
        max_times: int | None = None,
    ) -> None:
        check_function("when", when)
        self._members = (*_listed(source), *_listed(target))
        self._sources, self._targets = ([each.name for each in _listed(side)] for side in (source, target))
        self._when = when
        self._otherwise = otherwise
        self._max_times = None if max_times is None else check_limit("max_times", max_times)
        if otherwise and len(self._sources) > 1:
            raise ConfigurationError(f"The join {self} cannot have otherwise=: give it when=.")

    def __repr__(self) -> str:
        return f"{' + '.join(self._sources)} -> {' + '.join(self._targets)}"


def _listed(given: Member | Iterable[Member]) -> list[Member]:
    members = list(given) if isinstance(given, Iterable) else [given]
    if not members or not all(isinstance(each, Member) for each in members):
        raise ConfigurationError(f"An edge is between agents or teams, or lists of them, not {given!r}.")
    return members


def reached_from(names: Iterable[str], edges: Sequence[Edge]) -> set[str]:
    """These members, and all that any path leads to from them."""
    found = list(dict.fromkeys(names))
    for name in found:
        found += {target for edge in edges if name in edge._sources for target in edge._targets}.difference(found)
    return set(found)


def check_graph(team: str, start: Sequence[str], edges: Sequence[Edge]) -> None:
    labels = [repr(edge) for edge in edges]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise ConfigurationError(f"The graph {team!r} has the edge {twice[0]} twice: join their conditions in one.")
    if unreached := sorted({member.name for edge in edges for member in edge._members} - reached_from(start, edges)):
        raise ConfigurationError(
            f"No path in the graph {team!r} leads to {unreached[0]!r}: add an edge, or start there."
        )
    order = TopologicalSorter[str]()
    for edge in edges:
        for target in edge._targets if edge._max_times is None else ():
            order.add(target, *edge._sources)
    try:
        order.prepare()
    except CycleError as error:
        loop = " -> ".join(error.args[1])
        raise ConfigurationError(
            f"The loop {loop} in {team!r} has no limit: give one of its edges max_times=."
        ) from None
