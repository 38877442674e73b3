"""The agent that these tests talk to, and ways to look at what it stored."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from django.db import connection

from agents_app import Agent, tool
from agents_app.models import ChunkBatch
from tests.support.processes import until


class Clerk(Agent):
    slug = "provider-clerk"
    instructions = "You mind the shop."
    model = "test"

    @tool
    def look_up(self, order: str = "latest") -> str:
        """Find an order."""
        return f"Order {order} has shipped."

    @tool(needs_approval=True)
    def refund(self) -> str:
        return "Refunded."

    @tool
    def break_down(self) -> str:
        raise RuntimeError("secret")

    @tool
    def garble(self, nested: bool) -> object:
        return {"text": "a\0b\ud800"} if nested else "a\0b\ud800"

    @tool
    def export(self, rows: int) -> list:
        return [f"row {number}" for number in range(rows)]

    @tool
    async def dawdle(self) -> None:
        await asyncio.Event().wait()


def stop_at(agent, logged):
    """Start a turn, and cancel it once its chunk log holds this text."""

    def cancel():
        try:
            until(lambda: ChunkBatch.objects.filter(lines__contains=logged).exists(), logged)
        finally:
            agent.cancel_submission(submission.submission_id)
            connection.close()

    submission = agent.submit_messages("Hello")
    with ThreadPoolExecutor() as pool:
        cancelling = pool.submit(cancel)
        result = submission.wait()
        cancelling.result()
    return result


def parts(message, prefix):
    return [part for part in message["parts"] if part["type"].startswith(prefix)]


def message(role, *content, **fields):
    """Strings become text parts."""
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]
    return {"role": role, "parts": parts, **fields}
