"""Signed webhooks for requests and for the ends of runs, in the form of the Standard Webhooks specification.

    WEBHOOK_URL=https://example.com/hooks WEBHOOK_SECRET=whsec_... retinue dev examples/webhook.py
    retinue submit refunds "Order 17"

It needs no model. The receiver checks the signature, and drops an id that it has seen.
"""

import base64
import hmac
import os
import time
from collections.abc import AsyncIterator

import httpx2

from orchestrations import App, Flow, Request, RunEnded, ToolContext, tool, workflow


@tool(requires_approval=True)
def refund(order: str, ctx: ToolContext) -> str:
    """Pay an order back."""
    return f"{order} is refunded, as approved by {ctx.approved_by}."


@workflow(tools=[refund])
async def refunds(flow: Flow, task: str) -> str:
    return await flow.call(refund, order=task)


async def connect() -> AsyncIterator[httpx2.AsyncClient]:
    async with httpx2.AsyncClient() as http:
        yield http


async def send(notice: Request | RunEnded, ctx: ToolContext) -> None:
    """If this raises, it is called again later with the same idempotency key."""
    kind = "request.opened" if isinstance(notice, Request) else "run.ended"
    body = f'{{"type": "{kind}", "data": {notice.model_dump_json()}}}'
    id, now = ctx.idempotency_key, str(int(time.time()))
    secret = base64.b64decode(os.environ["WEBHOOK_SECRET"].removeprefix("whsec_"))
    signature = base64.b64encode(hmac.digest(secret, f"{id}.{now}.{body}".encode(), "sha256")).decode()
    headers = {"webhook-id": id, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}
    response = await ctx.resources.post(
        os.environ["WEBHOOK_URL"], content=body, headers={**headers, "content-type": "application/json"}
    )
    if not response.is_success:  # the URL stays out of the error, and so out of logs
        raise ConnectionError(f"The receiver answered {response.status_code}.")


app = App("hooks", [refunds], lifespan=connect, on_request=send, on_run_end=send)
