"""The result of an MCP tool, as text for the model."""

import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mcp.types import CallToolResult


def text_of(result: "CallToolResult") -> str:
    """Its text, and then its structured content, unless the text already has that."""
    parts = []
    for block in result.content:
        text = getattr(getattr(block, "resource", block), "text", None)
        parts.append(text if text is not None else f"({getattr(block, 'uri', None) or f'{block.type} left out'})")
    if result.structured_content is not None and not _repeats(result.structured_content, parts):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(parts)


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Most servers send the same data both ways. They put a bare value in `{"result": ...}`, and a list in blocks."""
    values = [_parsed(text) for text in texts]
    if structured in values:
        return True
    if not (texts and isinstance(structured, dict) and len(structured) == 1):
        return False
    [(name, value)] = structured.items()
    return name in ("result", "content") and value in (*texts, *values, texts, values)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
