"""What one server turns out not to take, learned from its refusals. A refused request is never sent again as it was."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from .output import json_schema_format
from .plain_schemas import plain_tool, without_open_patterns
from .protocol import ModelRequest

# Each adjustment, with the words of the refusal that calls for it. If several match, the first is tried first.
_ADJUSTMENTS = {
    "no_stream_options": r"stream_options|include_usage",
    "no_system_role": r"system role (is )?not supported|does not support 'system'|developer instruction is not enabled",
    "no_encrypted_reasoning": r"encrypted content is not supported",
    "signed_calls": r"missing a .?thought_signature",
    "reasoned_calls": r"missing .?reasoning_content|reasoning_content.{0,60}(passed back|is missing)",
    "anchored_patterns": r"pattern must start with",
    "tools_on_responses": r"function tools.{0,200}use /v1/responses",
    "tools_without_reasoning": r"function tools.{0,200}set reasoning_effort to 'none'",
}
_FORMAT = r"response.?format|json.?schema|json.?object|json mode|text\.format|structured output|grammar|guided"


@dataclass(frozen=True)
class Dialect:
    """`formats` counts, per output type, the forms that were refused: first the schema, then plain JSON mode."""

    adjustments: frozenset[str] = frozenset()
    formats: dict[Any, int] = field(default_factory=dict)

    def format(self, request: ModelRequest) -> str | None:
        refused = self.formats.get(request.output_type, 0)
        return ("json_schema", "json_object", None)[refused] if request.output_type else None

    def output_schema(self, request: ModelRequest) -> dict[str, Any]:
        form = json_schema_format(request.output_type)
        if "anchored_patterns" in self.adjustments:
            return form | {"schema": without_open_patterns(form["schema"])}
        return form

    def tools(self, request: ModelRequest) -> list[dict[str, Any]]:
        return [plain_tool(tool, anchored_only="anchored_patterns" in self.adjustments) for tool in request.tools]

    def after(self, refusal: str, request: ModelRequest) -> list["Dialect"]:
        """The dialects worth trying, best first: each does without something that the refusal names."""
        dialects = [
            replace(self, adjustments=self.adjustments | {adjustment})
            for adjustment, words in _ADJUSTMENTS.items()
            if adjustment not in self.adjustments and re.search(words, refusal, re.IGNORECASE)
        ]
        if self.format(request) and re.search(_FORMAT, refusal, re.IGNORECASE):
            refused = self.formats.get(request.output_type, 0) + 1
            dialects.append(replace(self, formats={**self.formats, request.output_type: refused}))
        return dialects
