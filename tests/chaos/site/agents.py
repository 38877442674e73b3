"""One agent that uses every kind of durable work, and notes in the journal what its code is made to do."""

import json
import os
import threading
import time
from contextlib import aclosing, contextmanager
from dataclasses import replace

from django.core.mail import EmailMessage
from django.http import JsonResponse
from pydantic_ai.models.function import FunctionModel

from agents_app import Agent, tool
from agents_app.runtime.process import outages
from agents_app.wire.messages import text_of
from tests.chaos.script import Script
from tests.chaos.site import requests, safeguards
from tests.chaos.site.models import Effect
from tests.chaos.site.outside import FOLDER, PAUSE, attempt, journal, scripted_model

if without := os.environ.get("CHAOS_WITHOUT"):
    safeguards.REMOVE[without]()
if patience := os.environ.get("CHAOS_PATIENCE"):
    outages.CALLER_SECONDS = outages.REQUEST_SECONDS = float(patience)


def hold():
    journal.write("holding")
    while not (FOLDER / "gate").exists():
        time.sleep(0.02)


class Chaos(Agent):
    model = FunctionModel(stream_function=scripted_model)
    history_window = 4

    def authorize(self, user, action):
        return True

    def on_request(self, request):
        asked = json.loads(request.body)
        return JsonResponse(getattr(requests, asked.pop("do"))(self, **asked))

    @classmethod
    def route_email(cls, email):
        return email.tag

    async def on_chat_message(self, turn):
        *before, own = turn.messages[: -1 if turn.continuation else None]
        seen = {"attempt": attempt(), "after": text_of(before[-1]) if before else None}
        with journal.span("turn", key=Script.within(text_of(own)).key, **seen):
            async with aclosing(aiter(super().on_chat_message(turn))) as chunks:
                async for chunk in chunks:
                    yield chunk

    def on_chat_response(self, result):
        with journal.span("hook", request_id=result.request_id):
            self._record_result(result, "hook")
            script = Script.within(text_of(self.inspect_submission(result.request_id).messages[0]))
            if script.then == "follow":
                self._submit(script.follow_up)
            if script.hold == "hook" and self.fiber.attempt == 1:
                hold()

    # Each tool returns the id of its run, so that the history says which run counted.

    @tool(atomic=True, allow_untrusted=True)
    def atomic(self, script: str):
        with self._tool("atomic", script) as run:
            Effect.objects.create(conversation=self.name, run=run)
        return run

    @tool(idempotent=True, allow_untrusted=True)
    def idempotent(self, script: str):
        with self._tool("idempotent", script) as run:
            return run

    @tool(allow_untrusted=True)
    def plain(self, script: str):
        with self._tool("plain", script) as run:
            self.update_state(lambda runs: [*(runs or []), run])
        return run

    @contextmanager
    def _tool(self, name, text):
        script = Script.within(text)
        with journal.span("tool", key=script.key, tool=name, attempt=attempt()) as run:
            if script.hold == name and attempt() == 1:
                hold()
            if (FOLDER / f"hang-{os.getpid()}").exists():
                journal.write("hanging")
                threading.Event().wait()
            journal.write("writing", key=script.key, run=run, attempt=attempt())
            yield run
            time.sleep(PAUSE)

    # Callbacks. Each starts a turn with no key of its own, and may be repeated from the top.

    def queued(self, text):
        with journal.span("callback"):
            self._record_result(self.save_messages(text), "waiter")

    def due(self, text):
        with journal.span("callback"):
            self._record_result(self.save_messages(lambda messages: [*messages, text]), "waiter")

    def tick(self, text):
        script = Script.within(text)
        with journal.span("callback"):
            self._submit(replace(script, key=f"{script.key}.{self.fiber.due_at.timestamp():.3f}"))

    def job(self, text):
        with journal.span("callback"):
            if self.fiber.snapshot is None:
                self._submit(Script.within(text).follow_up)
                self.fiber.stash("submitted")
            time.sleep(PAUSE * 5)

    def on_fiber_recovered(self, fiber):
        fiber.resume()

    def workflow(self, text):
        def ask():
            with journal.span("step") as run:
                return run, self.save_messages(text).text

        run, reply = self.fiber.step("ask", ask)
        journal.write("stepped", key=Script.within(text).key, result=run)
        self.fiber.sleep("pause", PAUSE * 5)
        self.fiber.step("mail", lambda: self.send_email(EmailMessage("Re", reply, to=["a@example.org"])).pk)

    def _submit(self, script):
        journal.write("asked", conversation=self.name, script=str(script), way="submit")
        submission = self.submit_messages(str(script))
        journal.write("acked", key=script.key, work_id=submission.request_id, accepted=submission.accepted)

    def _record_result(self, result, by):
        journal.write("told", by=by, request_id=result.request_id, status=result.status, text=result.text)
