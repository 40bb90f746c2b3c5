"""Hooks that see, change or drop messages in the process that sends them."""

from typing import TYPE_CHECKING, Any, final

from ._addresses import AgentId

if TYPE_CHECKING:
    from ._context import MessageContext


@final
class DropMessage:
    """Return this class from a hook to drop the message."""


class InterventionHandler:
    """Override the hooks you need. Each returns the message, another one, or `DropMessage`."""

    async def on_send(self, message: Any, *, message_context: "MessageContext", recipient: AgentId) -> Any:
        return message

    async def on_publish(self, message: Any, *, message_context: "MessageContext") -> Any:
        return message

    async def on_response(self, message: Any, *, sender: AgentId, recipient: AgentId | None) -> Any:
        return message
