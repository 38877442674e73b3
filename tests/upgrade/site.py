"""A site that uses only the first release's public API, so that either version can run it.

`python -m tests.upgrade.site CODE_FOLDER DATABASE_URL STAGE` runs one of the functions at the end.
"""

import asyncio
import json
import os
import signal
import sys
import threading
from datetime import timedelta
from io import StringIO
from pathlib import Path
from uuid import uuid4

import dj_database_url
import django
import pydantic_ai
from django.apps import apps
from django.conf import settings
from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend
from django.core.management import call_command
from django.test import Client, override_settings
from pydantic_ai.messages import ToolReturnPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from tests.support.processes import ROOT, until

CODE, URL, STAGE = sys.argv[1:]
sys.path.insert(0, CODE)
sys.modules["upgrade_site"] = sys.modules[__name__]
SQLITE = {"init_command": "PRAGMA journal_mode=WAL", "transaction_mode": "IMMEDIATE", "timeout": 20}
settings.configure(
    SECRET_KEY="only for tests",
    ALLOWED_HOSTS=["testserver"],
    ROOT_URLCONF="agents_app.urls",
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "agents_app", "chat_state"],
    DATABASES={"default": {**dj_database_url.parse(URL), "OPTIONS": SQLITE if "sqlite:" in URL else {}}},
    EMAIL_BACKEND="upgrade_site.Outbox",
    DEFAULT_FROM_EMAIL="shop@example.org",
    AGENTS={
        "MODEL": "test",
        "LEASE_SECONDS": 1,
        "POLL_SECONDS": 0.05,
        "MAIL_DOMAIN": "example.org",
        "CONCURRENCY": 64,
    },
)
django.setup()

from django.contrib.auth.models import Group, User  # noqa: E402

import agents_app  # noqa: E402
from agents_app import Agent, signals, tool  # noqa: E402
from agents_app.asgi import with_agents  # noqa: E402
from agents_app.models.fiber import Fiber, Kind  # noqa: E402

assert Path(agents_app.__file__).is_relative_to(CODE)

HAS_BOT = "TEST_SITE_TELEGRAM" in os.environ
VERSION = "today" if Path(CODE) == ROOT else "release"

held = set()


def hold(place):
    """The first stage is killed with work in each of these places."""
    if STAGE == "crash":
        held.add(place)
        threading.Event().wait()


def effect(name):
    Group.objects.create(name=f"{name} #{uuid4().hex}")
    return name


def effects():
    return sorted(group.name.split(" #")[0] for group in Group.objects.filter(name__contains=" #"))


def texts(agent):
    return ["".join(part.get("text", "") for part in message["parts"]) for message in agent.messages]


class Outbox(BaseEmailBackend):
    def send_messages(self, messages):
        hold("delivery")
        return len([effect(f"mail: {message.body}") for message in messages])


async def call_the_named_tool(messages, info):
    results = [part.content for m in messages for part in m.parts if isinstance(part, ToolReturnPart)]
    yield " ".join(results) or {0: DeltaToolCall(messages[0].parts[0].content, "{}")}


class Handy(Agent):
    model = FunctionModel(stream_function=call_the_named_tool)

    @tool(idempotent=True)
    def order(self):
        self.queue("note", "ordered")
        hold("tool")
        return "Ordered."

    @tool(needs_approval=True)
    def refund(self):
        return effect("Refunded.")

    def note(self, payload):
        effect(payload)


class Clerk(Agent):
    def note(self, payload):
        effect(payload)

    def on_chat_message(self, turn):
        if not turn.continuation:
            yield "re: "
        if self.name == "turn":
            hold("turn")
        yield turn.messages[-1 - turn.continuation]["parts"][0]["text"][-5:].strip()

    @classmethod
    def route_email(cls, email):
        return "mail"

    def on_email(self, email):
        hold("incoming mail")
        super().on_email(email)

    def start_one_of_each(self, payload):
        self.save_messages("one")
        self.save_messages(lambda history: [*history, "two"])
        self.send_email(EmailMessage("Hello", "once", to=["ada@example.org"]))
        self.queue("note", "queued by a callback")
        self.schedule(3600, "note", "later")
        hold("callback")

    def each_unfinished(self, payload):
        for user in User.objects.filter(is_active=False).order_by("pk"):
            self.send_email(EmailMessage("Hello", user.username, to=["ada@example.org"]))
            User.objects.filter(pk=user.pk).update(is_active=True)
            hold("loop")

    def job(self, payload):
        if self.fiber.snapshot is None:
            self.fiber.stash("halfway")
        hold("job")
        effect(f"job from {self.fiber.snapshot}")

    def remind(self, payload):
        hold("scheduled run")
        effect("reminded")

    def on_fiber_recovered(self, fiber):
        hold("recovery call")
        fiber.resume()

    def publish(self, payload):
        self.submit_messages("draft")
        drafted = self.fiber.step("draft", lambda: effect("drafted"))
        self.fiber.sleep("nap", 0)
        verdict = self.fiber.wait_for_event("verdict")
        self.fiber.step("post", lambda: effect(f"{drafted} and {verdict}"))


class Hooked(Clerk):
    def on_start(self):
        if self.name == "start":
            hold("on_start")

    def on_chat_response(self, result):
        hold("hook")
        effect(f"hook for {result.text}")


class Watched(Clerk):
    pass


def on_turn_finished(agent, submission, **kwargs):
    hold("signal")
    effect(f"signal for {submission.result.text}")


signals.turn_finished.connect(on_turn_finished, sender=Watched)


class Shared(Agent):
    """Records which version ran each piece of its work."""

    def on_chat_message(self, turn):
        return f"{VERSION}: {turn.messages[-1]['parts'][0]['text']}"

    def on_chat_response(self, result):
        effect(f"{VERSION} ran the hook for {result.text}")

    def note(self, payload):
        effect(f"{VERSION} ran {payload}")


class Host(Agent):
    """Today's version stores its steps in a table that the release does not know."""

    pydantic_agent = pydantic_ai.Agent()


if HAS_BOT:
    from chat_state import MessengerAgent
    from tests.messengers import adapters

    class Bot(MessengerAgent):
        burst_seconds = 0

        def get_adapters(self):
            return [adapters.for_telegram()]

        def on_chat_message(self, turn):
            if not turn.continuation:
                yield "re: "
            hold("bot's turn")
            yield turn.messages[-1 - turn.continuation]["parts"][0]["text"]


@override_settings(ROOT_URLCONF="tests.messengers.urls")
def write_to_the_bot():
    """The first message's reply is half posted, and the second waits for it."""
    for body, headers in json.loads(Path("webhooks.json").read_text()):
        response = Client().post("/messengers/bot/telegram", body, "application/json", headers=headers)
        assert response.status_code == 200
        until(lambda: any((row.snapshot or {}).get("draft") for row in Fiber.objects.filter(lane="reply")))


def is_idle(agents):
    # Twice, since a turn makes a fiber and a fiber makes a turn.
    return not any(rows.open().exists() for agent in agents * 2 for rows in (agent.fibers, agent.submissions))


def serve():
    async def no_lifespan(scope, receive, send):
        raise ValueError

    async def run():
        events = asyncio.Queue()
        events.put_nowait({"type": "lifespan.startup"})
        await with_agents(no_lifespan)({"type": "lifespan"}, events.get, lambda event: asyncio.sleep(0))

    threading.Thread(target=asyncio.run, args=[run()], daemon=True).start()


def migrate():
    call_command("migrate", verbosity=0)


def crash():
    migrate()
    ada = User.objects.create(username="ada")
    User.objects.bulk_create(User(username=name, is_active=False) for name in ("first", "second"))
    kept = Clerk.create("kept", owner=ada, subject=Group.objects.create(name="subject"))
    kept.persist_messages("stored")
    kept.set_state({"token": kept.issue_token(ada)})
    kept.schedule("0 0 1 1 *", "note", "new year")
    kept.pause_schedule(kept.schedule(0, "note", "scheduled").schedule_id)
    Handy("approval").save_messages("refund")
    Handy("tool").submit_messages("order")
    for text in ("begun", "next"):
        Clerk("turn").submit_messages(text)
    for name in ("start", "hook"):
        Hooked(name).submit_messages(name)
    Clerk("callback").queue("start_one_of_each")
    Clerk("loop").queue("each_unfinished")
    Clerk("job").start_fiber("job")
    Clerk("recovery").start_fiber("note", "recovered")
    Clerk("recovery").fibers.update(status="running", lease_token=uuid4(), claims=1)  # Its process has died.
    Clerk("reminder").schedule(0, "remind")
    Watched("signal").submit_messages("watch")
    workflow = Clerk("workflow").run_workflow("publish")
    Path("in.eml").write_text("From: bo@example.com\nTo: clerk@example.org\nMessage-ID: <1@x>\n\nhello")
    call_command("agents", "mail", "in.eml", stdout=StringIO())
    serve()
    if HAS_BOT:
        write_to_the_bot()
    until(lambda: len(held) == 12 + HAS_BOT, "work to hang in each place")
    until(lambda: workflow.refresh_from_db() or (workflow.status == "pending" and workflow.attempts))
    until(lambda: Clerk("turn").submissions.first().chunks.exists())
    until(lambda: not (Handy("tool").fibers.open() or Clerk("workflow").submissions.open()))
    unfinished = set(Fiber.objects.open().values_list("kind", flat=True))
    assert set(Kind.values) - unfinished == (set() if HAS_BOT else {Kind.MESSAGE})
    os.kill(os.getpid(), signal.SIGKILL)


def work():
    """New work from start to end, while the first stage's waits."""
    agent = Clerk.create("meanwhile", subject=Group.objects.get(name="subject"))
    assert (agent.save_messages("new").text, agent.subject.name) == ("re: new", "subject")
    assert agent.start_fiber("note", "new job", wait_for_completion=True).status == "completed"
    assert (texts(Clerk("kept")), agent.schedule(3600, "note").callback) == (["stored"], "note")


def finish():
    kept, workflow = Clerk("kept"), Clerk("workflow")
    Handy("approval").answer_approval(Handy("approval").approvals.get().call_id, True, user=None)
    workflow.send_event(workflow.fibers.get().fiber_id, "verdict", "approved")
    kept.resume_schedule(kept.schedules.get(paused=True).schedule_id)
    serve()
    names = [
        "kept",
        "turn",
        "callback",
        "loop",
        "job",
        "workflow",
        "mail",
        "meanwhile",
        "recovery",
        "reminder",
    ]
    agents = [*map(Clerk, names), Handy("approval"), Handy("tool"), Hooked("start"), Hooked("hook")]
    agents.append(Watched("signal"))
    threads = [Bot("default").for_thread("telegram:7")] if HAS_BOT else []

    def statuses():
        return {row.status for agent in agents + threads for row in [*agent.fibers, *agent.submissions]}

    until(lambda: "scheduled" in effects() and is_idle(agents + threads))
    bearer = {"Authorization": f"Bearer {kept.state['token']}"}
    outcome = {
        "statuses": sorted(statuses()),
        "effects": effects(),
        "texts": {agent.name: texts(agent) for agent in agents if agent.name != "mail" and agent.messages},
        "schedules": [Clerk(name).schedules.count() for name in ("kept", "callback")],
        "title": kept.title,
        "links": [kept.owner.username, kept.subject.name],
        "token": Client().get("/clerk/kept/get-messages", headers=bearer).status_code,
    }
    Path("outcome.json").write_text(json.dumps(outcome))


def side_by_side():
    """Both versions run this at once. First the release does today's work, and then they share a queue."""
    if VERSION == "today":
        agent = Shared("handed over")
        agent.submit_messages("a turn")
        agent.queue("note", "a queue item")
        agent.start_fiber("note", "a job")
        until(lambda: is_idle([agent]), "the release to do the work")
    serve()
    meet("serving")
    agent = Shared("both")
    for number in range(10):
        assert agent.save_messages(f"{VERSION} {number}").text.endswith(f": {VERSION} {number}")
    meet("saved")
    until(lambda: is_idle([agent]), "the hooks")
    Path(f"{VERSION}.json").write_text(json.dumps({"texts": texts(agent), "effects": effects()}))


def record_steps():
    migrate()
    for name in ("erased", "pruned", "kept"):
        Host(name).save_messages("Hello")
    assert apps.get_model("agents_app.TurnStep").objects.count() == 3


def erase_and_prune():
    from agents_app.runtime.pruning import prune

    assert Host("erased").delete()
    turn = Host("pruned").submissions.get()
    Host("pruned").submissions.update(finished_at=turn.finished_at - timedelta(days=1000))
    prune()
    assert not Host("pruned").submissions.exists()


def prune_steps():
    from agents_app.runtime.worker.pruning import prune

    prune()
    left = apps.get_model("agents_app.TurnStep").objects.values_list("submission", flat=True)
    assert list(left) == [Host("kept").submissions.get().pk]


def meet(place):
    Path(f"{place}.{VERSION}").touch()
    until(lambda: len(list(Path().glob(f"{place}.*"))) == 2, f"the other version to be {place}", timeout=80)


os.chdir(os.environ["UPGRADE_FOLDER"])
globals()[STAGE]()
