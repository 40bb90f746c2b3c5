"""A query that a route would not read is refused. Else a misspelt filter would give everything."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, get_origin

from fastapi import Depends, Query, Request
from fastapi.dependencies.models import Dependant

from .errors import Refusal


def _parameters(dependant: Dependant) -> Iterator[tuple[str, bool]]:
    """Each name, and whether it may be given several times."""
    yield from ((field.alias, get_origin(field.field_info.annotation) is list) for field in dependant.query_params)
    for each in dependant.dependencies:
        yield from _parameters(each)


async def check_query(request: Request) -> None:
    """Names that begin with an underscore are the caller's own, such as one that defeats a cache."""
    given = Counter(name for name, _ in request.query_params.multi_items() if not name.startswith("_"))
    for name, count in given.items():
        known = dict(_parameters(request.scope["route"].dependant))
        if name not in known:
            takes = f"It takes {', '.join(known)}." if known else "It takes none."
            raise Refusal(400, "invalid_request", f"This route has no query parameter {name!r}. {takes}", param=name)
        if count > 1 and not known[name]:
            raise Refusal(400, "invalid_request", f"{name}: give it once, not {count} times.", param=name)


async def _tags(
    tag: Annotated[list[str], Query(default_factory=list, description="`NAME=VALUE`, once for each tag.")],
) -> dict[str, str]:
    tags = dict(each.split("=", 1) for each in tag if "=" in each)
    if len(tags) != len(tag):
        raise Refusal(400, "invalid_request", "tag: write each as NAME=VALUE, and give each name once.", param="tag")
    return tags


Tags = Annotated[dict[str, str], Depends(_tags)]
