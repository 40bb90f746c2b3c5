"""How managers behave in a user's tests."""

from runtime_core import InProcessRuntime


class Replaying(InProcessRuntime):
    """On this runtime a manager keeps nothing between its turns, and does not wait while its run only sleeps."""
