"""Which routes a limited token may use: only those that are marked with `open_to`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from fastapi import APIRouter, Request
from fastapi.routing import APIRoute

from .errors import Refusal
from .grants import Permission

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


@dataclass(frozen=True)
class Opening:
    permissions: tuple[Permission, ...]
    token_in_query: bool


def open_to(*permissions: Permission, token_in_query: bool = False) -> Callable[[Endpoint], Endpoint]:
    """Admit limited tokens that have any of these permissions. The route must find its data through its `Caller`."""

    def mark(endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["opening"] = Opening(permissions, token_in_query)
        return endpoint

    return mark


def _opening_of(route: APIRoute) -> Opening | None:
    return getattr(route.endpoint, "opening", None)


def closed() -> Refusal:
    return Refusal(403, "forbidden", "A limited token may not use this route: call it from your backend.")


class OpenRoutes:
    """For the check before routing, which also closes mounted apps and whatever else runs no dependencies."""

    def __init__(self, routers: Iterable[APIRouter]) -> None:
        routes = [route for router in routers for route in router.routes if isinstance(route, APIRoute)]
        self._open = [(route, opening) for route in routes if (opening := _opening_of(route))]

    def find(self, method: str, path: str) -> Opening | None:
        for route, opening in self._open:
            if method in (route.methods or ()) and route.path_regex.fullmatch(path):
                return opening
        return None


async def check_permission(request: Request) -> None:
    """The check after routing. A closed route's path may also fit the pattern of an open one."""
    if (grant := request.state.grant) is None:
        return
    if (opening := _opening_of(request.scope["route"])) is None:
        raise closed()
    if not set(opening.permissions) & set(grant.allow):
        needed = " or ".join(map(repr, opening.permissions))
        raise Refusal(403, "forbidden", f"This route needs a token that allows {needed}.")
