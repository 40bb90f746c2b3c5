"""Choosing what is left of a conversation that is too long. Pure functions of the messages and the room."""

from collections.abc import Sequence

from .._messages import ChatMessage
from .._models.text import clip, message_tokens, text_tokens

_REFILL = 0.6
_SHORTEST = 200


def cut_points(messages: Sequence[ChatMessage], sizes: Sequence[int], room: int) -> list[int]:
    """Where the kept part has begun, each time that the conversation outgrew `room`. Never inside a tool exchange.

    Found by replaying its growth, and each cut leaves room to grow. So any process finds the same cuts, and
    the prompt's prefix holds, for providers' caches, until the next one.
    """
    starts = [index for index, message in enumerate(messages) if message.role != "tool"]
    ends = [*starts[1:], len(messages)]
    cuts, first, kept = [], 0, 0
    for newest, start in enumerate(starts):
        kept += sum(sizes[start : ends[newest]])
        if kept > room and first < newest:
            while kept > room * _REFILL and first < newest:
                kept -= sum(sizes[starts[first] : ends[first]])
                first += 1
            cuts.append(starts[first])
    return cuts


def squeezed(messages: list[ChatMessage], room: int) -> list[ChatMessage]:
    """With the middles of the longest texts left out, as far as that helps. Instructions stay whole."""
    excess = sum(map(message_tokens, messages)) - room
    if excess <= 0:
        return messages
    sizes = [0 if message.role == "system" else text_tokens(message.content) for message in messages]
    allowance, left, level = sum(sizes) - excess, len(sizes), 0
    for size in sorted(sizes):  # short texts stay whole, and the others share what remains
        level = allowance // left
        if size > level:
            break
        allowance, left = allowance - size, left - 1
    return [
        message.model_copy(
            update={"content": clip(message.content, max(len(message.content) * level // size, _SHORTEST))}
        )
        if size > max(level, 0)
        else message
        for message, size in zip(messages, sizes, strict=True)
    ]
