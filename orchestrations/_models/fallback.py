"""Several models as one."""

from collections.abc import Callable

from .._errors import ModelError, ModelRefused
from .protocol import Model, ModelRequest, ModelResponse, check_model, prepare


class FallbackModel:
    """When a model fails, the next is asked at once. When all have failed, those that may recover are retried.

    Each keeps its own retries, rate limit and prices. The context budget is that of the first.
    """

    def __init__(self, first: Model, /, *others: Model) -> None:
        self.models: tuple[Model, ...] = ()
        for model in (first, *others):
            check_model(model, "FallbackModel")
            self.models += model.models if isinstance(model, FallbackModel) else (model,)

    @property
    def context_tokens(self) -> int | None:
        return getattr(self.models[0], "context_tokens", None)

    def prepare(self) -> None:
        for model in self.models:
            prepare(model)

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelResponse:
        """For direct use. An agent goes through `models` itself, so that each attempt is limited and visible."""
        for model in self.models[:-1]:
            heard: list[str] = []  # held back, as the caller could not tell a failed model's text from the next one's
            try:
                response = await model.complete(request, heard.append)
            except ModelRefused:
                raise
            except ModelError:
                continue
            on_text("".join(heard))
            return response
        return await self.models[-1].complete(request, on_text)
