"""A query that a route would not read is refused. Else a misspelt filter would give everything."""

from collections import Counter
from collections.abc import Iterator

from fastapi import Request
from fastapi.dependencies.models import Dependant

from .errors import Refusal


def _parameters(dependant: Dependant) -> Iterator[str]:
    yield from (field.alias for field in dependant.query_params)
    for each in dependant.dependencies:
        yield from _parameters(each)


async def check_query(request: Request) -> None:
    """Names that begin with an underscore are the caller's own, such as one that defeats a cache."""
    given = Counter(name for name, _ in request.query_params.multi_items() if not name.startswith("_"))
    for name, count in given.items():
        known = list(_parameters(request.scope["route"].dependant))
        if name not in known:
            takes = f"It takes {', '.join(known)}." if known else "It takes none."
            raise Refusal(400, "invalid_request", f"This route has no query parameter {name!r}. {takes}", param=name)
        if count > 1:
            raise Refusal(400, "invalid_request", f"{name}: give it once, not {count} times.", param=name)
