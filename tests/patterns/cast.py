"""Members and shorthands that the patterns' tests share."""

from orchestrations import ChatAgent, FunctionAgent
from orchestrations.testing import ScriptedModel

ODD_NAMES = ["退款专员", "Dr. O'Neil / QA", "Dr O Neil QA", "Ünal", "{task}", "🙂", "x" * 150, "user"]


def scripted(name, *replies, default=None, **options):
    return ChatAgent(name, model=ScriptedModel(*replies, default=default), **options)


def says(name, text=None):
    async def speak(messages):
        return f"{name} speaks" if text is None else text

    return FunctionAgent(name, speak)


def prompt_text(request):
    return "\n".join(message.content for message in request.messages)


def ledger(speaker=None, instruction="Go.", *, done=False, progress=True, loop=False):
    answers = {"is_request_satisfied": done, "is_in_loop": loop, "is_progress_being_made": progress}
    if speaker:
        answers |= {"next_speaker": speaker, "instruction_or_question": instruction}
    return {field: {"reason": "Because.", "answer": answer} for field, answer in answers.items()}


async def finish(host, team, task="The task."):
    run = await (await host(team)).submit(team.name, task)
    return run, await run.get(timeout=120)


async def events(run, type):
    return [event async for event in run.events() if event.type == type]


async def speakers(run):
    return [message.name for message in await run.transcript() if message.role == "assistant"]


async def stop_reason(run):
    return (await run.status()).stop_reason


async def answer_in_turn(run, *answers):
    """Give each request the next answer, and return the requests once the run has ended."""
    requests = []
    async for event in run.events():
        if event.request:
            await run.answer(event.request.id, **answers[len(requests)])
            requests.append(event.request)
    assert len(requests) == len(answers)
    return requests
