"""A document pipeline: classify, branch, map over the chunks, reduce, validate, and repeat until the digest fits.

Its members are plain functions, so it needs no model. Any of them could be a `ChatAgent` or a whole team.
Run it with `python`, or on Redis with `retinue dev examples/workflow_documents.py`.
"""

import asyncio
import re
import textwrap
from collections.abc import Sequence

from pydantic import BaseModel

from orchestrations import App, ChatMessage, Flow, FunctionAgent, workflow
from runtime_core import InProcessRuntime

ROUNDS = 5


class Document(BaseModel):
    text: str
    max_words: int = 30


class Digest(BaseModel):
    kind: str
    text: str
    rounds: int


def classify(messages: Sequence[ChatMessage]) -> str:
    return "invoice" if "amount due" in messages[-1].content.lower() else "report"


def find_amounts(messages: Sequence[ChatMessage]) -> str:
    return " ".join(re.findall(r"\$[\d,]*\d(?:\.\d+)?", messages[-1].content))


def first_sentence(messages: Sequence[ChatMessage]) -> str:
    return re.split(r"(?<=[.!?])\s", messages[-1].content)[0]


def merge(messages: Sequence[ChatMessage]) -> str:
    return " ".join(dict.fromkeys(message.content for message in messages if message.content))


def validate(messages: Sequence[ChatMessage]) -> bool:
    draft = Document.model_validate_json(messages[-1].content)
    return len(draft.text.split()) <= draft.max_words


classifier = FunctionAgent("classifier", classify)
extractor = FunctionAgent("extractor", find_amounts)
summarizer = FunctionAgent("summarizer", first_sentence)
merger = FunctionAgent("merger", merge)
validator = FunctionAgent("validator", validate)


@workflow(members=[classifier, extractor, summarizer, merger, validator])
async def digest(flow: Flow, document: Document) -> Digest:
    """Shorten a document of any length."""
    kind = (await flow.run(classifier, document.text)).content
    reader = extractor if kind == "invoice" else summarizer
    chunks = document.text.split("\n\n")
    for round in range(1, ROUNDS + 1):
        notes = await flow.map(reader, chunks, limit=20)
        text = (await flow.run(merger, notes)).content
        if await flow.run(validator, Document(text=text, max_words=document.max_words), as_type=bool):
            return Digest(kind=kind, text=text, rounds=round)
        flow.emit(f"Round {round} left {len(text.split())} words, which is too many.")
        # The next round reads these notes, two to a chunk.
        chunks = [" ".join(note.content for note in notes[at : at + 2]) for at in range(0, len(notes), 2)]
    raise ValueError(f"{ROUNDS} rounds did not bring the digest down to {document.max_words} words.")


app = App("documents", [digest])

TEXT = """\
    Night deliveries cut our costs by a tenth. Fuel was the largest saving.

    The trial ran for twelve weeks. It covered two of our five depots.

    Neighbours complained of noise at one depot. A quieter ramp is on order.

    Drivers were evenly divided. Most of those in favour named the empty roads."""


async def main() -> None:
    async with InProcessRuntime() as runtime:
        run = await digest.invoke(Document(text=textwrap.dedent(TEXT), max_words=20), runtime)
        print(await run.get(as_type=Digest))


if __name__ == "__main__":
    asyncio.run(main())
