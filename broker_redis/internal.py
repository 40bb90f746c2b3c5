"""What the `worker` package needs of this one, beyond its public names. It may change in any release."""

from contextlib import AbstractAsyncContextManager, aclosing

from ._endpoint import Endpoint
from ._health import Finding, examine
from ._stand_in import StandIn

__all__ = ["Finding", "examine_server", "stand_in_for"]


async def examine_server(url: str, namespace: str) -> list[Finding]:
    """What the server that holds this namespace says about the safety of its data."""
    return await examine(Endpoint(url, namespace))


def stand_in_for(url: str, namespace: str) -> AbstractAsyncContextManager[StandIn]:
    """For a process that renews the leases of another."""
    return aclosing(StandIn(Endpoint(url, namespace)))
