"""What one server turns out not to take, learned from its refusals. A refused request is never sent again as it was."""

import re
from dataclasses import dataclass, field
from typing import Any

from .protocol import ModelRequest

# Each adjustment, with the words of the refusal that calls for it.
_ADJUSTMENTS = {
    "no_stream_options": r"stream_options|include_usage",
    "no_system_role": r"system role (is )?not supported|does not support 'system'|developer instruction is not enabled",
    "no_encrypted_reasoning": r"encrypted content is not supported",
    "signed_calls": r"missing a .?thought_signature",
    "reasoned_calls": r"missing .?reasoning_content|reasoning_content.{0,60}(passed back|is missing)",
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

    def after(self, refusal: str, request: ModelRequest) -> "Dialect | None":
        """The dialect to try next, if the refusal names something that can be done without."""
        for adjustment, words in _ADJUSTMENTS.items():
            if adjustment not in self.adjustments and re.search(words, refusal, re.IGNORECASE):
                return Dialect(self.adjustments | {adjustment}, self.formats)
        if self.format(request) and re.search(_FORMAT, refusal, re.IGNORECASE):
            refused = self.formats.get(request.output_type, 0) + 1
            return Dialect(self.adjustments, {**self.formats, request.output_type: refused})
        return None
