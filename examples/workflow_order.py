"""An order that waits three days for its payment, and puts the goods back if none comes. It needs no model.

Run it with `python`, or on Redis, where you can stop everything while it waits:

    retinue dev examples/workflow_order.py
    retinue submit order '{"item": "lamp", "price": 40}' --run-id order-17
    retinue signal order-17 paid '{"amount": 40}' --id payment-1      # in another terminal, as the bank
"""

import asyncio
from datetime import timedelta
from typing import Literal

from pydantic import BaseModel

from orchestrations import App, Flow, StepFailed, ToolContext, tool, workflow
from runtime_core import InProcessRuntime


class Order(BaseModel):
    item: str
    price: int
    seconds_to_pay: float = timedelta(days=3).total_seconds()


class Outcome(BaseModel):
    state: Literal["shipped", "unpaid", "undeliverable"]
    refunded: int = 0


# If a worker dies inside a tool, the call comes again with the same key. Pass that on to the real service.
@tool(retries=3)
def reserve(item: str, ctx: ToolContext) -> str:
    """Set an item aside, and return the reservation's id."""
    print(f"Reserving a {item}", flush=True)
    return ctx.idempotency_key


@tool(retries=3)
def release(reservation: str) -> None:
    """Put a reserved item back on the shelf."""
    print("Releasing it", flush=True)


@tool(retries=3)
def ship(reservation: str) -> None:
    """Send a reserved item to its buyer."""
    print("Shipping it", flush=True)


@tool(retries=3)
def refund(amount: int) -> None:
    """Pay money back."""
    print(f"Refunding {amount}", flush=True)


@workflow(tools=[reserve, release, ship, refund])
async def order(flow: Flow, task: Order) -> Outcome:
    """Ship an item once it is paid for, at once or in parts."""
    reservation, paid = await flow.call(reserve, item=task.item), 0
    try:
        async with asyncio.timeout(task.seconds_to_pay):  # durable, as everything in a workflow is
            while paid < task.price:
                paid += (await flow.wait("paid"))["amount"]
        await flow.call(ship, reservation=reservation)
        return Outcome(state="shipped")
    except (TimeoutError, StepFailed) as problem:
        await flow.call(release, reservation=reservation)
        if paid:
            await flow.call(refund, amount=paid)
        return Outcome(state="unpaid" if isinstance(problem, TimeoutError) else "undeliverable", refunded=paid)


app = App("orders", [order])


async def main() -> None:
    async with InProcessRuntime() as runtime:
        run = await order.invoke(Order(item="lamp", price=40), runtime)
        await run.signal("paid", {"amount": 40}, id="payment-1")
        print(await run.get(as_type=Outcome))

        run = await order.invoke(Order(item="desk", price=90, seconds_to_pay=0.5), runtime)
        print(await run.get(as_type=Outcome))


if __name__ == "__main__":
    asyncio.run(main())
