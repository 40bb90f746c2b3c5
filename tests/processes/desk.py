"""The app of the command tests."""

from orchestrations import App, ChatAgent, ConcurrentOrchestration, FunctionAgent, SequentialOrchestration, tool
from orchestrations.testing import ScriptedModel, call


def make_app(paid, broken):
    @tool(requires_approval=True)
    def refund(order: str) -> str:
        """Refund an order."""
        paid.append(order)
        return f"Refunded {order}."

    def clerk(request):
        last = request.messages[-1]
        return f"Outcome: {last.content}" if last.role == "tool" else call("refund", order="17")

    def flaky(messages):
        if broken:
            raise RuntimeError("The printer is on fire.")
        return "Printed."

    echo = FunctionAgent("echo", lambda messages: f"Heard: {messages[-1].content}", description="[red]Repeats.\x1b[2J")
    count = FunctionAgent("count", lambda messages: f"{len(messages)} messages")
    refunds = ChatAgent("clerk", model=ScriptedModel(default=clerk), tools=[refund])
    return App(
        "desk",
        [
            SequentialOrchestration([echo], name="say"),
            SequentialOrchestration([echo, FunctionAgent("printer", flaky)], name="print"),
            SequentialOrchestration([refunds], name="refund"),
            ConcurrentOrchestration([echo, count], name="both"),
        ],
    )
