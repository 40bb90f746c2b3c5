"""What the `worker` package needs of this one, beyond its public names. It may change in any release."""

from ._agents.probes import Probe
from ._patterns.drawing import draw
from ._runs.client.abandoning import ABANDONED, abandon_after
from ._runs.client.client import Client
from ._runs.client.reading import beginning, forks_of, is_open, stored_events, task_of
from ._runs.hosting.app import App
from ._runs.stored.names import member_type
from ._runs.stored.records import AppInfo
from ._telemetry.subject import ending_of, model_name, subject_of

__all__ = [
    "ABANDONED",
    "Probe",
    "abandon_after",
    "beginning",
    "describe_app",
    "draw",
    "ending_of",
    "forks_of",
    "full_name",
    "hostable_names",
    "is_open",
    "member_type",
    "model_name",
    "stored_events",
    "subject_of",
    "task_of",
]


def describe_app(app: App) -> AppInfo:
    """What the app registers when it is hosted."""
    return app._info()


def hostable_names(app: App) -> list[str]:
    """The agents and plain actors that `App.host_agents` can be limited to."""
    return app._hostable_names()


async def full_name(client: Client, orchestration: str) -> str:
    """As `app.orchestration`. Raises what `submit` would for a name that is unknown or ambiguous."""
    return ".".join(await client._resolve(orchestration))
