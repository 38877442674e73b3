"""Work that hangs holds up no other work, ends when its time is up, and can be seen."""

import asyncio
import threading
from contextlib import contextmanager
from datetime import timedelta
from io import StringIO

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.contrib.auth.models import Group
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import transaction
from django.urls import reverse
from django.utils import timezone, translation

from agents_app import Agent, tool
from agents_app.models import ChunkBatch, Conversation, Fiber, Submission, ToolCall
from agents_app.runtime.fibers import fiber_attempt
from agents_app.runtime.worker import pruning
from tests.runtime.tools.conftest import Script
from tests.support.processes import until


def ended(row):
    until(lambda: row.refresh_from_db() or not row.is_open, "the work to end")
    return row


@pytest.fixture
def configure(local, settings):
    return lambda **values: setattr(settings, "AGENTS", {**settings.AGENTS, **values})


@pytest.fixture
def hanging(local, gate, monkeypatch):
    monkeypatch.setattr(fiber_attempt, "backoff", lambda attempt, **limits: 0.01)

    class Hanging(Agent):
        model = Script().model

        def note(self, payload): ...

        def hang(self, payload):
            gate.pass_()

        async def ahang(self, payload):
            await gate.apass()

        async def hang_in_the_orm(self, payload):
            await sync_to_async(gate.pass_)()

        async def ignore_the_cancel(self, payload):
            try:
                await gate.apass()
            except asyncio.CancelledError:
                await gate.apass()

        @tool
        def stall(self):
            gate.pass_()

        @tool(needs_approval=True)
        def ask(self): ...

    yield Hanging
    gate.open()


def test_one_conversations_hung_callbacks_leave_slots_for_the_others(hanging, configure, gate, request):
    configure(CONCURRENCY=4)
    hung = [hanging("hog").start_fiber("hang") for _ in range(20)]  # More than one sweep looks at.
    other = hanging("other").start_fiber("note")
    request.getfixturevalue("serving")
    assert ended(other).status == "completed"
    until(lambda: hanging("hog").fibers.running().count() == 2)
    gate.open()
    assert {ended(fiber).status for fiber in hung} == {"completed"}


@pytest.mark.parametrize("callback", ["hang", "ahang", "hang_in_the_orm", "ignore_the_cancel"])
def test_a_callback_that_times_out_is_retried_then_fails_and_its_queue_goes_on(
    hanging, configure, serving, callback
):
    class InContext(hanging):
        def context(self):
            return translation.override("fr")

    configure(CALLBACK_TIMEOUT=0.1)
    hung, following = InContext("c").queue(callback, retry=2), InContext("c").queue("note", retry=50)
    assert (ended(hung).status, hung.attempts, ended(following).status) == ("error", 2, "completed")
    assert hung.error.endswith("TimedOut: It ran for longer than 0.1 s.")


def test_a_callback_that_has_timed_out_for_good_is_told_and_can_store_nothing(hanging, configure, serving):
    left = threading.Event()

    class Late(hanging):
        def linger(self, payload):
            try:
                until(lambda: self.fiber.signal.aborted)
                self.set_state("late")
            finally:
                left.set()

    configure(CALLBACK_TIMEOUT=0.3)
    assert ended(Late("c").start_fiber("linger")).status == "error"
    assert (left.wait(10), Late("c").state) == (True, None)


@pytest.mark.parametrize(("setting", "own"), [(0.1, None), (None, 0.1), (60, timedelta(seconds=0.1))])
def test_the_model_is_told_of_a_tool_that_times_out(hanging, configure, gate, setting, own):
    class Slow(hanging):
        @tool(timeout=own)
        def stall(self):
            gate.pass_()

    configure(TOOL_TIMEOUT=setting)
    result = Slow("c").save_messages("stall {}")
    assert (result.status, "took too long, and its outcome is unknown" in result.text) == ("completed", True)


@pytest.mark.parametrize("timeout", [0, -1, "5", True])
def test_a_tools_timeout_must_be_a_duration(timeout):
    with pytest.raises(ImproperlyConfigured, match="timeout"):
        tool(timeout=timeout)(print)


@pytest.mark.postgres  # On SQLite it holds the only write lock, so no timeout is stored before it ends.
def test_an_atomic_tool_that_ends_after_its_timeout_writes_nothing(hanging, gate):
    left = threading.Event()

    class Slow(hanging):
        @contextmanager
        def context(self):
            is_tool = self.tool_call_id
            try:
                yield
            finally:
                if is_tool:
                    left.set()

        @tool(atomic=True, timeout=0.2)
        def refund(self):
            Group.objects.create(name="refunded")
            gate.pass_()

        @tool
        def wait(self):
            gate.open()
            assert left.wait(10)

    Slow("c").save_messages("refund {} / wait {}")
    assert list(ToolCall.objects.order_by("pk").values_list("status", flat=True)) == ["failed", "done"]
    assert not Group.objects.exists()


def test_status_and_the_admin_name_what_has_been_running_for_long(hanging, serving, admin_client):
    def status():
        call_command("agents", "status", stdout=(out := StringIO()))
        return out.getvalue()

    hanging("a").start_fiber("hang")
    hanging("b").submit_messages("stall {}")
    until(lambda: Fiber.objects.running() and ToolCall.objects.filter(status="running"))
    assert "Running for" not in status()
    long_ago = timezone.now() - timedelta(hours=1)
    Fiber.objects.update(claimed_at=long_ago)
    ToolCall.objects.update(created_at=long_ago)
    for shown in (status(), admin_client.get(reverse("admin:agents_app_overview_changelist")).text):
        assert "hang of hanging/a" in shown
        assert "stall of hanging/b" in shown


@pytest.mark.postgres
def test_an_approval_that_expires_in_a_locked_conversation_holds_up_no_sweep(hanging, request):
    for name in ("locked", "free"):
        hanging(name).save_messages("ask {}")
        hanging(name).approvals.update(expires_at=timezone.now() - timedelta(hours=1))
    with transaction.atomic():
        hanging("locked").set_state("held")
        request.getfixturevalue("serving")
        until(lambda: not hanging("free").approvals, "the other approval to expire", timeout=10)
    until(lambda: not hanging("locked").approvals)


@pytest.mark.parametrize("finished", [None, timezone.now()], ids=["open", "just ended"])
def test_an_old_turn_whose_chunks_must_stay_stops_no_pruning(hanging, finished):
    hanging.create("c")
    long_ago = timezone.now() - timedelta(days=3)

    def turn(name, finished_at, chunks):
        row = Submission.objects.create(
            conversation=Conversation.objects.get(),
            submission_id=name,
            request_id=name,
            status="completed" if finished_at else "pending",
            created_at=long_ago,
            finished_at=finished_at,
        )
        ChunkBatch.objects.bulk_create(ChunkBatch(submission=row, end=n, lines="") for n in range(chunks))
        return row

    kept, expired = turn("kept", finished, 2100), turn("expired", long_ago, 3)
    pruning.prune()
    assert (kept.chunks.count(), expired.chunks.count()) == (2100, 0)


def test_calls_past_the_bound_on_threads_wait_their_turn(hanging, configure, serving, gate):
    configure(MAX_THREADS=2)
    inside, most = set(), []

    class Counted(hanging):
        def count(self, payload):
            inside.add(self.name)
            most.append(len(inside))
            gate.pass_()
            inside.remove(self.name)

    started = [Counted(str(n)).start_fiber("count") for n in range(6)]
    until(lambda: Fiber.objects.running().count() == 6 and len(most) >= 2)
    gate.open()
    assert ({ended(fiber).status for fiber in started}, max(most)) == ({"completed"}, 2)


@pytest.mark.parametrize("bridged", [False, True], ids=["blocking", "through async_to_sync"])
def test_callbacks_that_wait_for_turns_cannot_use_up_the_threads(local, configure, serving, bridged):
    configure(MAX_THREADS=1)

    class Asking(Agent):
        def on_chat_message(self, turn):
            yield "answer"

        def ask(self, payload):
            save = async_to_sync(self.asave_messages) if bridged else self.save_messages
            assert save("question").text == "answer"

    started = [Asking(str(n)).start_fiber("ask") for n in range(4)]
    assert {ended(fiber).status for fiber in started} == {"completed"}


def test_a_callback_that_this_code_lacks_is_left_for_a_runner_that_has_it(hanging, request):
    fiber = hanging("c").queue("note", retry=1)
    Fiber.objects.update(callback="newer")
    request.getfixturevalue("serving")
    until(lambda: fiber.refresh_from_db() or fiber.error)
    assert (fiber.status, fiber.attempts, "'newer'" in fiber.error) == ("pending", 0, True)
    hanging.newer = hanging.note
    assert (ended(fiber).status, fiber.attempts, fiber.error) == ("completed", 1, "")


def test_so_is_a_hook_that_only_the_newer_code_overrides(hanging, request):
    hanging.on_start = lambda self: self.set_state("started")
    fiber, on_start = hanging.create("c").fibers.get(), hanging.on_start
    del hanging.on_start
    request.getfixturevalue("serving")
    until(lambda: fiber.refresh_from_db() or fiber.error or not fiber.is_open)
    hanging.on_start = on_start
    assert (ended(fiber).status, hanging("c").state) == ("completed", "started")


def test_a_callback_that_no_runner_has_fails_once_a_deploy_would_be_over(hanging, request):
    fiber = hanging("c").queue("note", retry=1)
    Fiber.objects.update(callback="gone", created_at=timezone.now() - timedelta(minutes=16))
    request.getfixturevalue("serving")
    assert (ended(fiber).status, "'gone'" in fiber.error) == ("error", True)
