"""The managers of Magentic teams: they plan, judge progress and write the answer."""

from abc import abstractmethod
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt

from .._agents.chat import ChatAgent
from .._messages import ChatMessage
from .._models.protocol import Model
from .ledgers import MagenticContext, ProgressLedger
from .speakers import fill, listed, match_speaker, roster
from .template import ManagerTemplate

_FACTS = """Before any work starts, write a short fact sheet for the task, under four headings: \
what is given; what must be looked up, and where; what must be worked out; what you can only guess. \
Do not plan or answer yet."""

_PLAN = """This is your team: {team}

Write a short plan for the task, as a list of steps that each name who takes it. Leave out anyone who is not needed."""

_LEDGER = """The team: {team}

The fact sheet:
{facts}

The plan:
{plan}"""

_FACTS_UPDATE = """The approach has to change. This was the fact sheet:
{facts}

Write it again with what the conversation has shown. Move guesses that were confirmed to the facts, \
drop those that failed, and add at least one new guess with your grounds for it."""

_PLAN_UPDATE = """This was the plan:
{plan}

First state the root cause of its failure, or what the user wants changed. \
Then write a short new plan that avoids it, for this team: {team}"""

_PROGRESS = """Judge where the task stands. Give a brief reason and an answer for each of these:
- is_request_satisfied: true only if all that was asked for has been delivered.
- is_in_loop: true if the same requests or replies keep coming back.
- is_progress_being_made: true if work has just begun, or the latest replies added something.
- next_speaker: exactly one of {names}.
- instruction_or_question: what that speaker is to do or answer, addressed to them."""

_FINAL = """The work is over. Answer the task for the user, who has not seen this conversation. \
If a part is unfinished, say which."""


class MagenticManagerBase(ManagerTemplate):
    """The hooks run on the coordinator, and may run again after a crash. None is no limit."""

    max_stall_count: NonNegativeInt = 3
    """A round without progress adds one, and a good round takes one off. Above this, the team starts over."""
    max_reset_count: NonNegativeInt | None = 3
    max_round_count: PositiveInt | None = 30

    @abstractmethod
    async def plan(self, magentic_context: MagenticContext) -> ChatMessage:
        """The task ledger, which every member sees."""

    @abstractmethod
    async def replan(self, magentic_context: MagenticContext) -> ChatMessage:
        """A new task ledger. The history still holds the failed attempt, or ends with a reviewer's guidance."""

    @abstractmethod
    async def create_progress_ledger(self, magentic_context: MagenticContext) -> ProgressLedger:
        """Raising `InvalidOutput` makes the team start over."""

    @abstractmethod
    async def prepare_final_answer(self, magentic_context: MagenticContext) -> ChatMessage:
        """Also called when a limit is reached."""


class StandardMagenticManager(MagenticManagerBase):
    """Asks a model or an agent. A prompt may hold `{task}`, `{team}`, `{names}`, `{facts}` and `{plan}`."""

    model: Model | ChatAgent = Field(exclude=True)
    task_ledger_facts_prompt: str = Field(default=_FACTS, exclude=True)
    task_ledger_plan_prompt: str = Field(default=_PLAN, exclude=True)
    task_ledger_full_prompt: str = Field(default=_LEDGER, exclude=True)
    task_ledger_facts_update_prompt: str = Field(default=_FACTS_UPDATE, exclude=True)
    task_ledger_plan_update_prompt: str = Field(default=_PLAN_UPDATE, exclude=True)
    progress_ledger_prompt: str = Field(default=_PROGRESS, exclude=True)
    final_answer_prompt: str = Field(default=_FINAL, exclude=True)
    current_facts: str = ""
    current_plan: str = ""

    def __init__(self, model: Model | ChatAgent, **fields: Any) -> None:
        super().__init__(**{"model": model, **fields})

    async def plan(self, magentic_context: MagenticContext) -> ChatMessage:
        return await self._write_ledger(magentic_context, self.task_ledger_facts_prompt, self.task_ledger_plan_prompt)

    async def replan(self, magentic_context: MagenticContext) -> ChatMessage:
        prompts = self.task_ledger_facts_update_prompt, self.task_ledger_plan_update_prompt
        return await self._write_ledger(magentic_context, *prompts)

    async def create_progress_ledger(self, magentic_context: MagenticContext) -> ProgressLedger:
        def check(ledger: ProgressLedger) -> None:
            if not ledger.is_request_satisfied.answer:
                match_speaker(ledger.next_speaker.answer or "", magentic_context.participant_descriptions)

        prompt = self._prompt(magentic_context, self.progress_ledger_prompt)
        return await self.team.consult(self.model, prompt, output_type=ProgressLedger, check=check)

    async def prepare_final_answer(self, magentic_context: MagenticContext) -> ChatMessage:
        return await self.team.consult(self.model, self._prompt(magentic_context, self.final_answer_prompt))

    async def _write_ledger(self, context: MagenticContext, facts_prompt: str, plan_prompt: str) -> ChatMessage:
        prompt = self._prompt(context, facts_prompt)
        self.current_facts = (await self.team.consult(self.model, prompt)).content
        facts = ChatMessage(role="assistant", content=self.current_facts or "(none)")
        question = ChatMessage(content=self._fill(context, plan_prompt))
        self.current_plan = (await self.team.consult(self.model, [*prompt, facts, question])).content
        return ChatMessage(role="assistant", content=self._fill(context, self.task_ledger_full_prompt))

    def _prompt(self, context: MagenticContext, question: str) -> list[ChatMessage]:
        """The task first and the question last, since those are what stays when a prompt is trimmed."""
        history, task = context.chat_history, context.task
        lead = task.model_copy(update={"name": None, "content": f"You lead a team. The task:\n{task.content}"})
        rest = history[1:] if history and history[0] == task else history
        return [lead, *rest, ChatMessage(content=self._fill(context, question))]

    def _fill(self, context: MagenticContext, prompt: str) -> str:
        team = context.participant_descriptions
        ledger = {"facts": self.current_facts, "plan": self.current_plan}
        return fill(prompt, task=context.task.content, team=roster(team), names=listed(team), **ledger)
