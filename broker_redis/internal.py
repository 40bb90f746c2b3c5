"""What the `worker` package needs of this one, beyond its public names. It may change in any release."""

from ._endpoint import Endpoint
from ._health import Finding, examine

__all__ = ["Finding", "examine_server"]


async def examine_server(url: str, namespace: str) -> list[Finding]:
    """What the server that holds this namespace says about the safety of its data."""
    return await examine(Endpoint(url, namespace))
