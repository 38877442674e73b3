"""Providers' rate limits: the shared pause, pacing, and who goes first."""

import time
from concurrent.futures import ThreadPoolExecutor
from io import StringIO

import pydantic_ai
import pytest
from django.core import checks
from django.core.management import call_command
from django.db import connections, transaction
from django.db.models import F
from django.urls import reverse
from django.utils import timezone
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import FunctionModel

from agents_app import Agent, Rate
from agents_app.conf import conf
from agents_app.llm import limiting, step
from agents_app.models import Fiber, RateLimit, Submission, Usage
from agents_app.models.base import from_now
from agents_app.runtime.execution import rate_waits
from agents_app.runtime.pacing import allowance, backlog, keeper, pacer
from agents_app.runtime.pacing.line import lines
from agents_app.runtime.worker import health
from tests.support.processes import until
from tests.support.runner import on_runner_loop, skip_ahead


class Provider:
    """A model that answers 429 while `refuses` says so."""

    def __init__(self, name="model", *, key=None, retry_after="300"):
        self.asked, self.answered = [], []
        self.refuses = lambda prompt: False

        async def stream(messages, info):
            self.asked.append(prompt := messages[-1].parts[-1].content)
            if self.refuses(prompt):
                raise ModelHTTPError(429, name, headers={"retry-after": retry_after})
            self.answered.append(prompt)
            yield f"{name}: {prompt}"

        self.model = FunctionModel(stream_function=stream, model_name=name)
        self.model.client = type("Client", (), {"api_key": key or f"key-of-{name}"})

    def refuse(self):
        self.refuses = lambda prompt: True

    def reopen(self):
        """As if the pause had run its course."""
        self.refuses = lambda prompt: False
        RateLimit.objects.update(paused_until=0, requests_until=0, tokens_until=0)
        on_runner_loop(lambda: lines().call(Everyone()))


class Everyone:
    def __contains__(self, conversation):
        return True


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    monkeypatch.setattr(keeper, "WAKE_EVERY_SECONDS", 0.02)
    monkeypatch.setattr(allowance, "FIRST_SPACING", 0.01)


@pytest.fixture
def configure(settings):
    return lambda **values: setattr(settings, "AGENTS", {**settings.AGENTS, **values})


@pytest.fixture
def provider():
    return Provider()


@pytest.fixture
def writer(local, provider):
    class Writer(Agent):
        model = provider.model
        runs = []

        def by_turn(self, text):
            self.runs.append(text)
            assert self.save_messages(text).text == f"model: {text}"

        def by_ask(self, text):
            self.runs.append(text)
            assert self.ask(text) == f"model: {text}"

    return Writer


def waiting_turn(agent, text="first"):
    turn = agent.submit_messages(text)
    until(lambda: turn.refresh_from_db() or (turn.paused_by and turn.has_begun), "the turn to wait")
    return turn


def count_postponed(model, number):
    until(lambda: backlog.postponed(model).count() == number, f"{number} to be postponed")


def finish():
    until(lambda: not (Submission.objects.open() or Fiber.objects.open()), "all work to end")
    return {(row.status, row.claims) for model in (Submission, Fiber) for row in model.objects.all()}


def test_a_refusal_pauses_the_background_but_not_people(
    serving, writer, provider, echo, configure, admin_client
):
    configure(CONCURRENCY=1, MODEL_ATTEMPTS=1)
    provider.refuses = lambda prompt: prompt != "live"
    first = waiting_turn(writer.create("first", tenant="acme"))
    later = [writer.create(str(n), tenant="acme").submit_messages("later") for n in range(4)]
    count_postponed(Submission, 4)

    other = echo("other").submit_messages("The one slot is free.")
    until(lambda: other.refresh_from_db() or other.result, "other work to run")
    assert writer("person").save_messages("live", source="client").text == "model: live"
    assert writer("view").ask("live") == "model: live"
    assert provider.asked == ["first", "live", "live"]

    call_command("agents", "status", stdout=(status := StringIO()))
    assert "Background work is paused. function [" in status.getvalue()
    assert "Waiting: 5." in status.getvalue()
    pages = [reverse("admin:agents_app_submission_change", args=[turn.pk]) for turn in (first, later[0])]
    for page in [*pages, reverse("admin:agents_app_overview_changelist")]:
        assert "refused a request (429), and is asked again in" in admin_client.get(page).text
    assert health.report(tenants=frozenset(["acme"])).paused
    assert not health.report(tenants=frozenset(["another"])).paused
    assert "key-of" not in f"{status.getvalue()} {list(RateLimit.objects.values())}"

    provider.reopen()
    assert finish() == {("completed", 1)}
    assert not Usage.objects.exclude(open_at_chunk=None)
    until(lambda: RateLimit.objects.filter(backlog=None, refusing_since=None), "the backlog to end")


@pytest.mark.parametrize("callback", ["by_turn", "by_ask"])
def test_digests_wait_without_a_slot_or_a_timeout_and_run_once(
    serving, writer, provider, echo, configure, callback, monkeypatch
):
    monkeypatch.setattr(backlog, "SHARES_THAT_STAND_FOR_ALL", 2)
    configure(CONCURRENCY=1, CALLBACK_TIMEOUT=30, CALLBACK_ATTEMPTS=1)
    provider.refuse()
    for n in range(2):
        writer(str(n)).schedule(0, callback, str(n))

    def shares_waiting():
        return [(row.backlog or {}).get(f"writer {callback}", []) for row in allowance.known.values()]

    until(lambda: list(map(len, shares_waiting())) == [2], "both to wait")
    for n in range(2, 6):
        writer(str(n)).schedule(0, callback, str(n))
    count_postponed(Fiber, 4)
    other = echo("other").submit_messages("The one slot is free.")
    until(lambda: other.refresh_from_db() or other.result, "other work to run")
    assert (len(provider.asked), len(writer.runs)) == (1, 2)
    until(lambda: sum(isinstance(work, Fiber) for work in [*rate_waits._waiting.values()]) == 2, "both")
    skip_ahead(60)
    provider.reopen()
    assert finish() == {("completed", 1)}
    assert sorted(writer.runs) == list("012345")


def test_a_paused_tenants_workflows_do_not_fill_the_slots_as_they_resume(
    serving, writer, provider, echo, configure, monkeypatch
):
    def flow(self, text):
        self.fiber.wait_for_event("go")
        self.fiber.step("write", lambda: self.ask(text))
        self.fiber.wait_for_event("sent")

    def count_asleep(event):
        asleep = Fiber.objects.filter(status="pending", waiting_for=event)
        until(lambda: asleep.count() == 4, f"all to wait for {event}")

    writer.flow = flow
    monkeypatch.setattr(rate_waits, "CALLBACKS_THAT_MAY_LEND", 1)
    configure(CONCURRENCY=1)
    flows = {(agent := writer.create(n, tenant="acme")).name: agent.run_workflow("flow", n) for n in "abcd"}
    count_asleep("go")
    provider.refuse()
    for name, fiber in flows.items():
        writer(name).send_event(fiber.fiber_id, "go")
    count_postponed(Fiber, 3)
    other = echo("other").submit_messages("The one slot is free.")
    until(lambda: other.refresh_from_db() or other.result, "other work to run")
    provider.reopen()
    count_asleep("sent")
    assert sorted(provider.answered) == list("abcd")
    assert not backlog.postponed(Fiber)  # Or they would be woken from their next wait.


@pytest.mark.parametrize("is_postponed", [False, True])
def test_a_callback_does_not_time_out_on_a_job_that_waits(serving, writer, provider, configure, is_postponed):
    def delegate(self, text):
        self.start_fiber("by_ask", text, wait_for_completion=True)

    def callbacks_waiting():
        return [work.callback for work in [*rate_waits._waiting.values()]]

    writer.delegate = delegate
    configure(CALLBACK_TIMEOUT=30, CALLBACK_ATTEMPTS=1)
    provider.refuse()
    if is_postponed:
        writer("a").start_fiber("by_ask", "first")
        until(callbacks_waiting, "the first job to wait")
    writer("a").queue("delegate", "second")
    until(lambda: "delegate" in callbacks_waiting(), "the callback to wait")
    count_postponed(Fiber, is_postponed)
    skip_ahead(60)
    provider.reopen()
    assert finish() == {("completed", 1)}


def test_a_person_hurries_what_their_turn_is_waiting_for(serving, writer, provider):
    class Boss(Agent):
        def on_chat_message(self, turn):
            return writer("helper").save_messages("for the boss").text

    provider.refuse()
    waiting_turn(writer.create("begun", tenant="acme"))
    writer.create("postponed", tenant="acme").submit_messages("second")
    bystander = writer.create("bystander", tenant="acme").submit_messages("third")
    count_postponed(Submission, 2)
    provider.refuses = lambda prompt: False
    for agent in (writer("begun"), writer("postponed"), Boss("boss")):
        assert agent.save_messages("live", source="client").status == "completed"
    assert provider.answered == ["first", "live", "second", "live", "for the boss"]
    assert list(backlog.postponed(Submission)) == [bystander]


def test_a_messengers_turn_hurries_the_work_that_is_ahead_of_it(serving, writer, provider):
    provider.refuse()
    waiting_turn(writer.create("begun", tenant="acme"))
    writer.create("postponed", tenant="acme").submit_messages("second")
    bystander = writer.create("bystander", tenant="acme").submit_messages("third")
    count_postponed(Submission, 2)
    provider.refuses = lambda prompt: False
    for name in ("begun", "postponed"):
        with transaction.atomic():
            turn = writer(name).submit_messages("live")
            ended = {"status": "completed", "finished_at": timezone.now()}
            taken = Fiber.objects.create(conversation_id=turn.conversation_id, kind="message", **ended)
            Submission.objects.filter(pk=turn.pk).update(source="messenger", origin_fiber=taken.pk)
        assert turn.wait(timeout=15).status == "completed"
    assert provider.answered == ["first", "live", "second", "live"]
    assert list(backlog.postponed(Submission)) == [bystander]


@pytest.mark.postgres
@pytest.mark.parametrize("read_ends", ["before the commit", "after it"])
def test_a_read_that_overlaps_a_pause_does_not_hide_it(local, background, gate, monkeypatch, read_ends):
    def read_then_commit():
        rows = list(timed(RateLimit.objects.active()))
        gate.open()
        pausing.result()
        return rows

    def pause():
        with transaction.atomic():
            allowance.keep_active(row, backlog={"writer ": ["tenant acme"]})
            gate.pass_()

    RateLimit.objects.create(digest="d", name="model")
    row, timed = RateLimit.objects.timed().get(), type(RateLimit.objects.all()).timed
    pausing = background(pause)
    gate.wait_until_reached()
    if read_ends == "after it":
        monkeypatch.setattr(type(RateLimit.objects.all()), "timed", lambda rows: read_then_commit())
    allowance.refresh()
    gate.open()
    pausing.result()
    assert [limit.backlog for limit in allowance.known.values()] == [{"writer ": ["tenant acme"]}]


def test_another_process_pause_is_kept_and_other_keys_go_on(serving, writer, provider):
    own = Provider(key="another key")

    class Tenant(Agent):
        model = own.model

    with transaction.atomic():
        allowance.pause(limiting.Limit(provider.model), 300)
    allowance.known.clear()
    until(lambda: allowance.known, "the runner to read the pause")
    waiting_turn(writer("a"))
    assert Tenant("b").save_messages("hello").status == "completed"
    assert provider.asked == []


def test_tenants_are_woken_in_turn_and_only_as_there_is_room(local, writer):
    limit = RateLimit.objects.create(digest="d", spacing=0.5)
    for n, tenant in enumerate(["big"] * 6 + ["small"]):
        writer.create(str(n), tenant=tenant).submit_messages("digest")
    Submission.objects.update(paused_by="d", claimable_at=from_now(100))
    for _ in range(2):  # Those that were woken keep their room until they start.
        with transaction.atomic():
            assert backlog.wake(RateLimit.objects.timed().get(pk=limit.pk))
    assert sorted(Submission.objects.ready().values_list("conversation__name", flat=True)) == ["0", "6"]
    assert backlog.postponed(Submission).filter(claimable_at__gt=from_now(500)).count() == 5


@pytest.mark.parametrize(
    "rates",
    [{" Function ": Rate(requests=2)}, {"function": {"requests": 9999}, "function:model": {"tokens": 60}}],
)
def test_a_declared_limit_is_kept_without_a_refusal(serving, writer, provider, configure, rates):
    configure(RATE_LIMITS=rates)
    assert writer("a").save_messages("first").status == "completed"
    waiting_turn(writer("b"), "second")
    assert writer("c").save_messages("live", source="client").status == "completed"
    assert provider.asked == ["first", "live"]
    provider.reopen()
    assert finish() == {("completed", 1)}


def test_tokens_are_counted_as_they_were_used(writer, configure):
    configure(RATE_LIMITS={"function": Rate(tokens=600)})
    before = time.time()
    writer("a").save_messages("Hello")
    seconds = Usage.objects.totals().tokens / 10 / allowance.USABLE
    assert before - 0.01 <= RateLimit.objects.get().tokens_until - seconds <= time.time()


def test_a_list_moves_on_from_a_paused_model_and_paces_each(serving, provider, configure):
    spare = Provider("spare")
    configure(RATE_LIMITS={"function:spare": Rate(requests=2)})

    class Chain(Agent):
        model = [provider.model, spare.model]

    provider.refuse()
    assert Chain("a").save_messages("first").text == "spare: first"
    waiting_turn(Chain("b"), "second")
    assert (provider.asked, spare.asked) == (["first"], ["first"])
    spare.reopen()
    assert finish() == {("completed", 1)}
    assert list(Usage.objects.values_list("model", flat=True)) == ["spare", "spare"]
    assert provider.asked == ["first"]


def test_a_pydantic_agent_and_a_summary_wait_too(serving, provider, configure):
    configure(MODEL_ATTEMPTS=1)

    class Driven(Agent):
        pydantic_agent = pydantic_ai.Agent(provider.model)

    class Brief(Agent):
        model = provider.model
        compact_after = 1

    Brief("a").save_messages("one")
    provider.refuses = lambda prompt: "summary_so_far" in prompt
    Brief("a").save_messages("two")
    until(lambda: on_runner_loop(lambda: bool(lines())), "the summary to wait")
    waiting_turn(Driven("b"))
    assert len(provider.asked) == 3
    provider.reopen()
    assert finish() == {("completed", 1)}
    assert len(provider.answered) == 4


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(limiting, "pause_for_everyone", lambda error: 0)
    monkeypatch.setattr(allowance, "LONGEST_SPACING", 0)
    monkeypatch.setattr(step, "pause_before_retry", lambda error, attempt: 0.001)


@pytest.mark.usefixtures("no_pauses")
def test_refusals_cost_a_turn_no_attempts_but_do_not_go_on_for_ever(writer, provider, configure, monkeypatch):
    configure(MODEL_ATTEMPTS=2)
    for source in ("client", "server"):
        provider.asked.clear()
        provider.refuses = lambda prompt: len(provider.asked) <= 3
        assert writer("a").save_messages("Hello", source=source).status == "completed"

    def requests_until_it_fails(meanwhile=dict, **options):
        def refuses(prompt):
            with ThreadPoolExecutor() as pool:
                pool.submit(
                    lambda: (RateLimit.objects.update(**meanwhile()), connections.close_all())
                ).result()
            return True

        provider.asked.clear()
        provider.refuses = refuses
        assert "429" in writer("a").save_messages("Hello", **options).error
        return len(provider.asked)

    monkeypatch.setattr(pacer, "PERSON_SECONDS", 0.0035)
    assert requests_until_it_fails(lambda: {"spacing": 0}, source="client") == 3 + 2
    # Others are answered between its refusals.
    assert requests_until_it_fails(lambda: {"refusing_since": None}) == pacer.MAX_LONE_REFUSALS + 1
    # Nothing is answered, and each request takes 25 minutes.
    assert requests_until_it_fails(lambda: {"refusing_since": F("refusing_since") - 1500}) == 2 + 2

    provider.asked.clear()
    with pytest.raises(ModelHTTPError):
        writer("view").ask("Hello")
    assert len(provider.asked) == 2


@pytest.mark.postgres
def test_a_callers_transaction_does_not_keep_the_limit_locked(writer, configure, background):
    def lock():
        with transaction.atomic():
            return RateLimit.objects.select_for_update(nowait=True).get().name

    configure(RATE_LIMITS={"function": Rate(requests=100)})
    with transaction.atomic():
        writer("view").ask("Hello")
        assert background(lock).result() == "function"


def test_limits_are_named_as_models_are(configure):
    configure(RATE_LIMITS={"OpenAI-Chat: GPT-5 ": {"requests": 5}, "ollama:qwen3:8b": {"tokens": 5}})
    assert list(conf().RATE_LIMITS) == ["openai:gpt-5", "ollama:qwen3:8b"]


@pytest.mark.parametrize(
    ("rates", "cause"),
    [
        ({"openai": 500}, "instance of Rate"),
        ({"openai": {}}, "needs `requests` or `tokens`"),
        ({"openai": {"requests": 0}}, "greater than 0"),
        ({"openai:gpt-5@https://example.com": {"requests": 1}}, "without an address"),
        ({"openai": {"requests": 1}, "openai-chat": {"requests": 2}}, "two limits"),
    ],
)
def test_a_wrong_limit_fails_a_check(configure, rates, cause):
    configure(RATE_LIMITS=rates)
    assert [cause in message.msg for message in checks.run_checks(tags=["agents"])] == [True]


def test_a_limit_for_no_provider_is_warned_of(configure):
    configure(RATE_LIMITS={"opnai": Rate(requests=1), "gpt-5": Rate(requests=1), "openai": Rate(tokens=1)})
    found = checks.run_checks(tags=["agents"], include_deployment_checks=True)
    assert [m.msg.split("'")[3] for m in found if "RATE_LIMITS" in m.msg] == ["opnai", "gpt-5"]
