"""The result of an MCP tool, as text and files for the model."""

import json
from base64 import b64decode
from typing import TYPE_CHECKING, Any

from .._files import File, described, media_type_of
from .results import ResultText

if TYPE_CHECKING:
    from mcp.types import CallToolResult


def text_of(result: "CallToolResult") -> ResultText:
    """Its text and a line for each file, and then its structured content, unless the text already has that."""
    parts, files = [], []
    for block in result.content:
        if file := _file_in(block):
            files.append(file)
            parts.append(json.dumps(described(file), ensure_ascii=False))
            continue
        text = getattr(getattr(block, "resource", block), "text", None)
        parts.append(text if text is not None else f"({getattr(block, 'uri', None) or f'{block.type} left out'})")
    if result.structured_content is not None and not _repeats(result.structured_content, parts):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    whole = ResultText("\n".join(parts))
    whole.files = tuple(files)
    return whole


def _file_in(block: Any) -> File | None:
    """Of an image, audio or a binary resource. None for any other block, and for one that is malformed."""
    source = getattr(block, "resource", block)
    encoded = getattr(source, "data", None) or getattr(source, "blob", None)
    if not isinstance(encoded, str):
        return None
    name = str(getattr(source, "uri", "")).rpartition("/")[2][-255:]
    try:
        data = b64decode(encoded)
        media_type = source.mime_type or media_type_of(data) or "application/octet-stream"
        return File(data=data, media_type=media_type, name=name or None)
    except ValueError:
        return None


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
