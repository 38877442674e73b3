import threading
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.db import connection

from agents_app.exceptions import InvalidInput
from agents_app.models import Conversation, Fiber, Schedule, Status
from agents_app.runtime.process import clock
from agents_app.tasks import tick
from agents_app.testing import drain
from tests.support.processes import until


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.fixture
def planner(echo):
    class Planner(echo):
        def digest(self, payload):
            self.save_messages(f"{payload} at {self.fiber.due_at:%Y-%m-%d %H:%M}")

    return Planner("c")


@pytest.fixture
def at(monkeypatch):
    """Sets the clock, ticks, and returns the occurrences that came due. Their runs count as done."""

    def travel(when):
        monkeypatch.setattr(clock, "now", lambda: utc(when))
        tick()
        runs = list(Fiber.objects.open())
        for run in runs:
            run.finish(Status.COMPLETED)
        return [f"{run.due_at:%Y-%m-%d %H:%M}" for run in runs]

    return travel


def test_a_delay_a_timedelta_and_a_date_each_run_once_with_their_payload(planner, serving):
    planner.schedule(0.1, planner.digest, "delay")
    planner.schedule(timedelta(seconds=0.1), "digest", "timedelta")
    planner.schedule(datetime(2020, 1, 1, 10, tzinfo=ZoneInfo("Europe/Paris")), "digest", "date")
    until(lambda: planner.fibers.filter(status="completed").count() == 3)
    assert "re: date at 2020-01-01 09:00" in [message["parts"][-1]["text"] for message in planner.messages]
    assert [submission.source for submission in planner.submissions] == ["schedule"] * 3
    assert not planner.schedules.exists()


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("0 9 * * *", "2027-03-27 00:00", ["2027-03-27 08:00", "2027-03-28 07:00", "2027-03-29 07:00"]),
        ("30 2 * * *", "2027-03-27 00:00", ["2027-03-27 01:30", "2027-03-28 01:00", "2027-03-29 00:30"]),
        ("30 2 * * *", "2027-10-30 00:00", ["2027-10-30 00:30", "2027-10-31 00:30", "2027-11-01 01:30"]),
        ("30 2 * * *", "2027-10-31 01:10", ["2027-11-01 01:30"]),
        ("30 * * * *", "2027-10-31 00:00", ["2027-10-31 00:30", "2027-10-31 01:30", "2027-10-31 02:30"]),
        (" 0  9 * jan mon\n", "2027-01-01 00:00", ["2027-01-04 08:00"]),
    ],
    ids=[
        "keeps its hour",
        "skipped hour",
        "repeated hour",
        "from inside it",
        "follows the clock",
        "as typed",
    ],
)
def test_cron_across_clock_changes(planner, at, cron, start, expected):
    at(start)
    planner.schedule(cron, "digest", tz="europe/paris")
    for occurrence in expected:
        assert at(str(utc(occurrence) - timedelta(seconds=1))[:19]) == []
        assert at(occurrence) == [occurrence]


def test_cron_defaults_to_the_sites_zone(planner, at, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    at("2027-01-01 01:00")
    assert planner.schedule("0 9 * * *", "digest").next_run_at == utc("2027-01-02 00:00")


def test_after_downtime_an_overdue_schedule_runs_once_and_an_interval_keeps_its_phase(planner, at):
    at("2027-01-01 00:10")
    planner.schedule("0 9 * * *", "digest", tz="UTC")
    planner.schedule_every(timedelta(hours=1), "digest")
    assert sorted(at("2027-01-05 12:45")) == ["2027-01-05 09:00", "2027-01-05 12:10"]
    assert (at("2027-01-05 13:09"), at("2027-01-05 13:10")) == ([], ["2027-01-05 13:10"])


def test_other_spellings_of_a_time(planner, at):
    at("2027-01-01 10:00")  # A Friday.
    for when, expected in {
        "0 9 * * sat-sun": ["01-02 09", "01-03 09", "01-09 09"],
        "0 9 ? * Saturday-Monday": ["01-02 09", "01-03 09", "01-04 09", "01-09 09"],
        "0 23-1 1 dec-jan *": ["01-01 23", "12-01 00", "12-01 01"],
        " @Daily": ["01-02 00", "01-03 00"],
    }.items():
        schedule, times = planner.schedule(when, "digest", tz="UTC"), [clock.now()]
        for _ in expected:
            times.append(schedule.first_after(times[-1]))
        assert [f"{each:%m-%d %H}" for each in times[1:]] == expected, when
    for when, tz in [
        ("2027-02-01T08:00Z", None),
        ("2027-02-01 09:00+01:00", None),
        ("2027-02-01 09:00", "CET"),
    ]:
        assert planner.schedule(when, "digest", tz=tz).next_run_at == utc("2027-02-01 08:00")


def test_a_zones_hint_is_right_or_absent(planner):
    for tz, hint in {
        "PST": "America/Los_Angeles",
        "UTC+2": "Etc/GMT-2",
        "GMT-05:00": "Etc/GMT+5",
        "new york": "America/New_York",
        **dict.fromkeys(["UTC+5:30", "UTC+20", "IST", "CST", "Europe/Bern", "America/Seattle"]),
    }.items():
        with pytest.raises(InvalidInput) as refusal:
            planner.schedule("0 9 * * *", "digest", tz=tz)
        assert str(refusal.value).partition("Did you mean ")[2] == (f"{hint!r}?" if hint else ""), tz


def test_an_occurrence_later_than_its_grace_is_recorded_as_missed(planner, at):
    at("2027-01-01 00:00")
    planner.schedule("0 9 * * *", "digest", tz="UTC", grace=timedelta(hours=1))
    planner.schedule(60, "digest", grace=60)
    assert at("2027-01-02 08:55") == []
    assert [(run.status, "missed" in run.error) for run in planner.fibers] == [("skipped", True)] * 2
    assert planner.schedules.get().last_run_at is None
    assert at("2027-01-02 10:00") == ["2027-01-02 09:00"]


def test_grace_also_ends_while_a_run_waits_for_a_runner(planner, monkeypatch):
    due_at = planner.schedule_every(3600, "digest", grace=60).next_run_at
    monkeypatch.setattr(clock, "now", lambda: due_at)
    tick()
    monkeypatch.setattr(clock, "now", lambda: due_at + timedelta(seconds=61))
    drain()
    assert (planner.fibers.get().status, planner.submissions.count()) == ("skipped", 0)


def test_a_paused_schedule_resumes_looking_forward(planner, at):
    at("2027-01-01 00:00")
    schedule_id = planner.schedule("0 9 * * *", "digest", tz="UTC").schedule_id
    assert (planner.pause_schedule(schedule_id), planner.pause_schedule(schedule_id)) == (True, False)
    assert at("2027-01-05 08:55") == []
    assert planner.resume_schedule(schedule_id)
    assert (at("2027-01-05 08:59"), at("2027-01-05 09:00")) == ([], ["2027-01-05 09:00"])


def test_repeating_schedules_are_idempotent_across_threads_and_one_offs_are_not(planner, background):
    together = threading.Barrier(6)

    def plan(payload):
        together.wait(20)
        return planner.schedule("0 9 * * mon", "digest", payload).schedule_id

    calls = [background(plan, payload) for payload in [{"a": 1, "b": 2}, {"b": 2, "a": 1}] * 3]
    assert len({call.result() for call in calls}) == 1
    planner.schedule("0 9 * * MON", "digest", "other")
    for interval in (60, timedelta(minutes=1)):
        planner.schedule_every(interval, "digest")
        planner.schedule(interval, "digest")
    assert planner.schedules.count() == 5


def test_a_name_replaces_its_namesake_but_the_same_rhythm_keeps_its_due_time(planner, at, monkeypatch):
    at("2027-01-01 00:00")
    planner.schedule(60, "digest", name="n")
    planner.schedule("0 9 * * *", "digest", "old", tz="UTC", name="n")
    monkeypatch.setattr(clock, "now", lambda: utc("2027-01-01 09:00:30"))  # Due, and not fired yet.
    planner.schedule("0 9 * * *", "digest", "new", tz="UTC", name="n")
    assert at("2027-01-01 09:01") == ["2027-01-01 09:00"]
    assert (planner.schedules.count(), planner.fibers.get().payload) == (1, "new")


def test_runs_of_one_schedule_do_not_overlap_or_pile_up_and_cancelling_takes_the_waiting_one(
    planner, monkeypatch
):
    schedule = planner.schedule_every(60, "digest")
    for minutes in (1, 2, 3):
        monkeypatch.setattr(
            clock, "now", lambda m=minutes: schedule.created_at + timedelta(minutes=m, seconds=1)
        )
        tick()
    assert planner.cancel_schedule(schedule.schedule_id) is True
    assert (planner.fibers.get().status, planner.cancel_schedule(schedule.schedule_id)) == ("aborted", False)


def test_simultaneous_ticks_fire_each_occurrence_once(planner, background):
    for n in range(250):
        type(planner)(str(n % 25)).schedule(0, "digest", n)
    for call in [background(tick) for _ in range(4)]:
        call.result()
    assert sorted(Fiber.objects.values_list("payload", flat=True)) == list(range(250))


def test_one_bad_row_stops_no_other(planner, at):
    at("2027-01-01 00:00")
    zone, payload, _ = (planner.schedule("0 9 * * *", "digest", n, tz="UTC") for n in range(3))
    Schedule.objects.filter(pk=zone.pk).update(tz="Atlantis/Capital")
    with connection.cursor() as cursor:
        cursor.execute("UPDATE agents_app_schedule SET payload = '{oops' WHERE id = %s", [payload.pk])
    Schedule.objects.update(next_run_at=utc("2026-01-01 09:00"))
    tick()
    zone.refresh_from_db()
    assert (Fiber.objects.count(), zone.paused, "Atlantis" in zone.error) == (2, True, True)


@pytest.mark.parametrize(
    ("when", "options", "cause"),
    [
        ("0 9 * *", {}, "five fields"),
        ("0 0 9 * * *", {}, "five fields"),
        ("2027-01-01 09:00", {}, "has no time zone. Give tz"),
        ("2027-13-01T09:00Z", {}, "not a valid ISO date"),
        ("01/02/2027 09:00", {}, "nor an ISO date"),
        ("@reboot", {}, "not one of @hourly"),
        (60, {"grace": 0}, "grace"),
        ("61 9 * * *", {}, "minute"),
        ("0 9 30 2 *", {}, "day-of-month"),
        ("0 9 * * *", {"tz": "Europe/Pari"}, "Did you mean 'Europe/Paris'"),
        (datetime(2030, 1, 1), {}, "no time zone"),
        (60, {"tz": "UTC"}, "for cron strings"),
        (-1, {}, "between"),
        (float("inf"), {}, "between"),
        (True, {}, "number of seconds"),
        (60, {"retry": 0}, "retry"),
        (60, {"name": ""}, "name"),
    ],
)
def test_a_bad_argument_raises_at_once_and_says_which(planner, when, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        planner.schedule(when, "digest", **options)
    assert not Conversation.objects.exists()
