"""A callback that runs again starts nothing twice, and drops nothing that is new."""

from datetime import timedelta
from email.utils import make_msgid
from functools import partial

import pytest
from django.contrib.auth.models import Group
from django.core.mail import EmailMessage
from django.utils import timezone

from agents_app.models import Fiber, Schedule, Submission
from agents_app.runtime.execution.idempotency import describe
from agents_app.runtime.fibers import fiber_attempt
from agents_app.testing import drain

TOMORROW = timezone.now() + timedelta(days=1)


def mail(agent, row):
    headers = {"Message-ID": make_msgid(domain="example.org")}
    agent.send_email(EmailMessage("Due", "Pay.", to=[f"{row.name}@example.org"], headers=headers))


def add(row, history):
    return [*history, row.name]


class Greeting:
    """Its `repr` has only its address, which the next one is likely to be given too."""

    def __init__(self, row):
        self.name = row.name

    def __call__(self, history):
        return [*history, self.name]


class SlottedGreeting:
    __slots__ = ["name"]
    __init__, __call__ = Greeting.__init__, Greeting.__call__


LAMBDAS = {"a": lambda history: "A", "b": lambda history: "B", "c": lambda history: "C"}


def with_queryset(agent, row):
    rows = Group.objects.filter(pk=row.pk)
    agent.save_messages(lambda history: rows.get().name)


STARTS = {
    "mail": mail,
    "turn": lambda agent, row: agent.submit_messages(row.name),
    "turn's metadata": lambda agent, row: agent.submit_messages("Next.", metadata=row.pk),
    "turn elsewhere": lambda agent, row: type(agent)(row.name).submit_messages("Hello."),
    "closure": lambda agent, row: agent.save_messages(lambda history: [*history, row.name]),
    "default": lambda agent, row: agent.save_messages(lambda history, row=row: [*history, row.name]),
    "partial": lambda agent, row: agent.save_messages(partial(add, row)),
    "lambdas": lambda agent, row: agent.save_messages(LAMBDAS[row.name]),
    "queryset": with_queryset,
    "object": lambda agent, row: agent.save_messages(Greeting(row)),
    "queue item": lambda agent, row: agent.queue("note", row.name),
    "schedule": lambda agent, row: agent.schedule(3600, "note", row.name),
    "schedule's time": lambda agent, row: agent.schedule(TOMORROW + timedelta(days=row.pk), "note"),
}


@pytest.fixture
def clerk(echo, monkeypatch):
    monkeypatch.setattr(fiber_attempt, "backoff", lambda attempt: 0)

    class Clerk(echo):
        def note(self, payload): ...

        def each_unfinished(self, how):
            """The first attempt fails once it has finished a row, and the second just before."""
            for row in Group.objects.order_by("pk"):
                STARTS[how](self, row)
                if self.fiber.attempt != 2:
                    row.delete()
                if self.fiber.attempt < 3:
                    raise ConnectionError

        def same_thrice(self, payload):
            for _ in range(self.fiber.attempt + 1):
                self.submit_messages("Again.")
            if self.fiber.attempt == 1:
                raise ConnectionError

    return Clerk("c")


@pytest.mark.parametrize("how", STARTS)
def test_a_retry_that_skips_finished_rows_does_each_row_once(clerk, how):
    Group.objects.bulk_create(Group(pk=pk, name=name) for pk, name in enumerate("abc", 1))
    loop = clerk.start_fiber("each_unfinished", how)
    Fiber.objects.update(max_attempts=3)
    drain(raise_errors=False)
    started = [*Submission.objects.all(), *Fiber.objects.exclude(pk=loop.pk), *Schedule.objects.all()]
    assert (clerk.inspect_fiber(loop.fiber_id).status, len(started)) == ("completed", 3)


@pytest.mark.parametrize("kind", [Greeting, SlottedGreeting])
def test_an_object_is_not_known_by_its_address(kind):
    first = describe(greeting := kind(Group(name="a")))
    greeting.name = "b"
    assert describe(greeting) != first


def test_the_same_work_asked_for_several_times_is_counted(clerk):
    clerk.queue("same_thrice")
    drain(raise_errors=False)
    assert clerk.submissions.count() == 3
