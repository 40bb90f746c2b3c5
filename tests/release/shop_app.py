"""The apps that wrote what is new in format 2. Later releases must finish their runs."""

import asyncio

import orchestrations as o
from orchestrations.testing import ScriptedModel, call
from runtime_core import CodeMissing, MessageContext, RoutedAgent, message_handler

from .format_app import CENTURY, Deposit

HOUR = 3600.0
BILL = o.File(data=b"%PDF-1.7 A bill.", media_type="application/pdf", name="bill.pdf")
LONG_TASK = "Please remember. " + "And so on. " * 20 + "Teapot."
HISTORY = [o.ChatMessage(content=str(n)) for n in range(260)]  # a fork copies it in two pieces
LARGE = {"notes": "n" * 5000}
LIMITS = {"full": o.TenantLimits(runs=1), "early": o.TenantLimits(runs=1), "late": o.TenantLimits(runs=1)}
LIMITS["acme"] = o.TenantLimits(tokens=1_000_000)


class Counter(o.Agent):
    async def respond(self, turn):
        turn.state["turns"] = turn.state.get("turns", 0) + 1
        return f"Turn {turn.state['turns']}."


def make_shop(world, remote_url):
    class Till(RoutedAgent):
        @message_handler
        async def on_deposit(self, message: Deposit, ctx: MessageContext) -> None:
            if world.broken:
                raise CodeMissing("No drawer.") if self.id.key == "blocked" else ValueError("Jammed.")
            world.calls.append((self.id.key, "deposit"))

        @message_handler
        async def on_ended(self, ended: o.RunEnded, ctx: MessageContext) -> None:
            world.calls.append((ended.run_id, "published"))

    async def remember(ctx: o.ToolContext) -> str:
        memories = ctx.memory(), ctx.memory(ctx.tags["customer"])
        return str([await each.update("visits", lambda visits: visits + 1, default=0) for each in memories])

    async def look(ctx: o.ToolContext) -> str:
        world.calls.append((ctx.run_id, "look"))
        return "found"

    @o.tool(requires_approval=True)
    async def pay(ctx: o.ToolContext) -> str:
        world.calls.append((ctx.run_id, "pay"))
        return "paid"

    async def is_costly(arguments):
        world.calls.append(("booking", "judged"))
        return False

    @o.tool(requires_approval=is_costly, repeatable=False)
    async def book(ctx: o.ToolContext) -> str:
        await ctx.step("hold", lambda: world.calls.append((ctx.run_id, "hold")))
        count = await ctx.memory().update("bookings", lambda count: count + 1, default=0)
        return f"booking {count} {await ctx.wait('room')} {await ctx.wait('room')}"

    @o.tool(repeatable=False)
    async def wire(ctx: o.ToolContext) -> str:
        world.calls.append((ctx.run_id, "wire"))
        return await asyncio.Future() if world.broken else "wired"

    async def clerk_says(request):
        """Calls the tool that its latest task names, and then repeats all that it has been told."""
        told = [each for each in request.messages if each.role in ("user", "tool")]
        text = " ".join(each.content for each in told)
        if wanted := [
            name for name in ("look", "pay", "remember", "book", "wire") if f"Please {name}" in told[-1].content
        ]:
            return call(wanted[0])
        if world.broken and "hang" in text:
            world.hanging.set()
            await asyncio.Future()
        return " ".join([text, *(file.data.decode() for each in told for file in each.files)])

    def planner_says(request):
        if not request.output_type:
            return "Planned."
        ledger = {"is_request_satisfied": True, "is_in_loop": False, "is_progress_being_made": True}
        return {**ledger, "next_speaker": "echo", "instruction_or_question": "Go on."}

    clerk = o.ChatAgent("clerk", model=ScriptedModel(default=clerk_says), tools=[look, pay, remember, book, wire])
    writer = ScriptedModel(default="Old notes." if world.broken else "New notes.")
    reader = ScriptedModel(default=lambda request: " ".join(each.content for each in request.messages[:3]))
    briefer = o.ChatAgent("briefer", model=reader, context_tokens=1500, summarize=writer)
    echo = o.FunctionAgent("echo", lambda messages: messages[-1].content)
    joiner = o.FunctionAgent("joiner", lambda messages: " + ".join(each.content for each in messages[1:]))
    absent = o.FunctionAgent("absent", lambda messages, ctx: world.calls.append((ctx.run_id, "served")) or "Here.")
    planned = o.MagenticOrchestration(
        [echo], name="planned", manager=o.StandardMagenticManager(ScriptedModel(default=planner_says))
    )

    @o.workflow(tools=[pay])
    async def steps(flow, task):
        waits = flow.sleep(HOUR), flow.wait("go", timeout=CENTURY), flow.ask("Which?"), flow.call(pay)
        _, signal, answer, paid = await asyncio.gather(*waits)
        return [signal, answer.text, paid]

    @o.workflow(members=[echo])
    async def mapped(flow, task):
        replies = await flow.map(echo, task.split())
        if world.broken and task == "fail":
            raise ValueError("No.")
        return [each.content for each in replies]

    @o.workflow()
    async def wordy(flow, task):
        return LARGE

    teams = [
        o.SequentialOrchestration([clerk], name="desk"),
        o.SequentialOrchestration([clerk, Counter("counter")], name="counting"),
        o.SequentialOrchestration([briefer], name="brief"),
        o.SequentialOrchestration([absent], name="unstaffed"),
        o.SequentialOrchestration([o.RemoteAgent("far", remote_url)], name="remote"),
        o.ConcurrentOrchestration([planned, joiner], name="beside"),
        o.GraphOrchestration([o.Edge(echo, [clerk, absent]), o.Edge([clerk, absent], joiner)], name="graph"),
        steps,
        mapped,
        wordy,
    ]
    return o.App(
        "shop",
        teams,
        actors={"till": Till},
        subscriptions=[o.RunEnded.subscription("shop", "till")],
        schedules=[o.Schedule("often", "desk", "Please pay.", cron="* * * * * *", overlap="skip")],
        retention=CENTURY,
        tenant_limits=LIMITS.get,
        on_request=lambda request: world.calls.append((request.run_id, "asked")),
        on_run_end=lambda ended: world.calls.append((ended.run_id, "ended")),
        keep_prompts=True,
    )


def make_depot(version):
    packers = [o.FunctionAgent(name, lambda messages: version) for name in ("left", "right")]
    leap_day = o.Schedule("rarely", "pack", "Go.", cron="0 0 29 2 *")
    team = o.ConcurrentOrchestration(packers, name="pack")
    return o.App("depot", [team], version=version, schedules=[leap_day], retention=CENTURY)
