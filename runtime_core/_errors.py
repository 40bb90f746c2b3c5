"""Errors, divided by what the caller should do about them."""


class RetinueError(Exception):
    """The root of every error that Retinue raises."""


class ConfigurationError(RetinueError, ValueError):
    """A name, setting or declaration cannot work. Change it; trying again will not help."""


class SerializationError(RetinueError, TypeError):
    """A value cannot be stored, or stored bytes cannot be read."""


class LimitExceeded(RetinueError):
    """A size, backlog or memory limit refused the work. Nothing was written."""


class BrokerUnavailable(RetinueError, ConnectionError):
    """The broker cannot be reached or used. A write in flight may have had its effect."""


class CallTimeout(RetinueError, TimeoutError):
    """No reply came before the deadline. The message may still be handled."""


class CallCycle(RetinueError):
    """A call would wait for an actor that is itself waiting for this one."""


class CantHandleException(RetinueError):
    """The recipient does not exist, or has no handler for the message."""


class MessageDroppedException(RetinueError):
    """An intervention handler dropped the message or its reply."""


class HandlerFailed(RetinueError):
    """The recipient's handler raised. `error_type` is the name of its exception's class."""

    def __init__(self, message: str, error_type: str = "") -> None:
        super().__init__(message)
        self.error_type = error_type


class CodeMissing(RetinueError):
    """This process lacks the code for a message. Raised in a turn, the message waits for another."""


class TurnInterrupted(RetinueError):
    """A turn was cut short through no fault of its handler: by a cancel, a drain or the loss of its lease."""


class LeaseLost(TurnInterrupted):
    """Another process owns the actor now, or its scope is gone. Nothing was written."""


class WorkCancelled(TurnInterrupted):
    """One of the turn's marks is cancelled. Nothing was written."""
