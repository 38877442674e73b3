"""`agents submit`."""

import asyncio
import json
import sys
from argparse import ArgumentParser
from contextlib import aclosing
from typing import Any

from django.core.management.base import CommandError

from agents_app import checks, registry
from agents_app.conf import conf
from agents_app.live.following import Follower
from agents_app.management.subcommand import Subcommand
from agents_app.models import Process, Status, Submission
from agents_app.models.conversation import Address
from agents_app.runtime.definitions import agents
from agents_app.runtime.definitions.agents import AgentLike
from agents_app.runtime.process import db, runners
from agents_app.runtime.turns import submitting
from agents_app.runtime.waiting import waits
from agents_app.wire.text import plain

# With --wait, how many sweeps a server or worker is given to take the turn before this process does.
SWEEPS_OF_GRACE = 6
# A model's text must not be able to move the cursor or retitle the window.
CONTROL_CHARACTERS = dict.fromkeys({*range(32), *range(127, 160)} - {9, 10})


class Submit(Subcommand):
    help = "Queue a turn."

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("agent", help="The agent's slug or class name.")
        parser.add_argument("name", help="The conversation's name.")
        parser.add_argument("text", help="The message, or - to read it from standard input.")
        parser.add_argument("--key", help="An idempotency key: a second submission under it adds nothing.")
        parser.add_argument(
            "--wait", action="store_true", help="Stream the reply, and fail if the turn does."
        )

    def handle(self, options: dict[str, Any]) -> None:
        agent = agents.agent_at(Address(registry.find_slug(options["agent"]), options["name"]))
        self._submit(agent, options["text"], options["key"], options["wait"])

    def _submit(self, agent: AgentLike, text: str, key: str | None, wait: bool) -> None:
        messages = submitting.input_of(sys.stdin.read() if text == "-" else text)
        submission = submitting.submit(agent, messages=messages, idempotency_key=key)
        outcome = "Accepted" if submission.accepted else "Already submitted"
        receipt = f"{outcome}: {submission.submission_id} ({submission.status})"
        if not wait:
            self.stdout.write(receipt)
            if submission.is_open and not Process.objects.has_runner():
                self.stderr.write(runners.advice())
            return
        self.stderr.write(receipt, style_func=str)
        try:
            ended = waits.Wait(lambda: self._stream(agent._address, submission)).block()
        except KeyboardInterrupt:
            raise CommandError("Stopped watching. The turn is not cancelled.", returncode=130) from None
        if ended.status != Status.COMPLETED:
            raise CommandError(
                f"The turn ended as {ended.status}. {ended.error}".translate(CONTROL_CHARACTERS)
            )

    async def _stream(self, address: Address, submission: Submission) -> Submission:
        follower = Follower(address, submission)
        fallback = asyncio.create_task(self._run_if_unclaimed(address, submission))
        written = False
        try:
            async with aclosing(follower.batches(at_least_every=conf().POLL_SECONDS)) as batches:
                async for bodies in batches:
                    for chunk in map(json.loads, bodies):
                        written = self._write(chunk, written)
                    if fallback.done():
                        fallback.result()
        finally:
            fallback.cancel()
            self.stdout.write("")
        return follower.submission

    def _write(self, chunk: dict[str, Any], written: bool) -> bool:
        if chunk["type"] == "text-start" and written:
            self.stdout.write("\n\n", ending="")
        elif chunk["type"] == "text-delta":
            self.stdout.write(plain(chunk["delta"]).translate(CONTROL_CHARACTERS), ending="")
            self.stdout.flush()
            return True
        elif chunk["type"] == "tool-approval-request":
            self.stderr.write(f"[The call {chunk['toolCallId']} awaits approval.]", style_func=str)
        return written

    async def _run_if_unclaimed(self, address: Address, submission: Submission) -> None:
        """Run the turn here if no runner does."""
        queue = Submission.objects.filter(conversation_id=submission.conversation_id)
        idle_polls = 0
        while idle_polls < SWEEPS_OF_GRACE:
            await asyncio.sleep(conf().POLL_SECONDS)
            is_running = await db.read(queue.running().exclude(pk__in=queue.ready().values("pk")).exists)
            idle_polls = 0 if is_running else idle_polls + 1
        self.stderr.write("No server or worker has taken the turn, so it runs here.", style_func=str)
        await asyncio.to_thread(checks.refuse_to_start_on_errors)
        await waits.result_of(submission, waits.Waiter(address))
