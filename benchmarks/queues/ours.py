"""A small site on Celery, which either this code or the release can run.

`python -m benchmarks.queues.ours CODE_FOLDER DATABASE_URL REDIS_URL COMMAND [NUMBER ...]` runs one of the
functions at the end. `theirs.py` does the same work with DBOS.
"""

import os
import sys

import dj_database_url
import django
from celery import Celery
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.utils import timezone

from benchmarks.queues.timing import print_timing

CODE, URL, REDIS, COMMAND, *NUMBERS = sys.argv[1:]
os.environ["DJANGO_SETTINGS_MODULE"] = __name__  # Celery looks for it, and then manages Django's connections.
settings.configure(
    SECRET_KEY="only for benchmarks",
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "channels", "agents_app"],
    DATABASES={"default": dj_database_url.parse(URL, conn_max_age=int(os.environ.get("CONN_MAX_AGE", 60)))},
    CHANNEL_LAYERS={
        "default": {"BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer", "CONFIG": {"hosts": [REDIS]}}
    },
    AGENTS={"RUNNER": "celery", "MODEL": "test"},
)
app = Celery(broker=REDIS, include=["agents_app.tasks"])
sys.path.insert(0, CODE)  # After Celery, which puts the working directory first.
django.setup()
assert sys.modules["agents_app"].__file__.startswith(CODE)

from agents_app import Agent  # noqa: E402
from agents_app.models import Conversation, Schedule  # noqa: E402


class Bench(Agent):
    def item(self, number):
        return number

    def workflow(self, steps):
        for number in range(steps):
            self.fiber.step(f"step {number}", lambda number=number: number)

    def digest(self, number):
        with connection.cursor() as cursor:
            cursor.execute("INSERT INTO digests VALUES (%s)", [number])


def timed(call, count, conversations):
    agents = [Bench.create(str(number)) for number in range(conversations)]
    print_timing(lambda number: call(agents[number % conversations], number), count)


def migrate():
    call_command("migrate", verbosity=0)
    connection.cursor().execute("CREATE TABLE digests (number integer PRIMARY KEY)")


def enqueue(count, queues):
    timed(lambda agent, number: agent.queue("item", number), count, queues)


def start_workflows(count, steps):
    timed(lambda agent, number: agent.run_workflow("workflow", steps), count, count)


def submit(count):
    timed(lambda agent, number: agent.submit_messages("Hello", idempotency_key=str(number)), count, 100)


def make_due(count):
    crowd = Conversation.objects.bulk_create(Conversation(agent="bench", name=f"c{n}") for n in range(count))
    daily = {"cron": "0 9 * * *", "tz": "UTC", "key": "digest", "callback": "digest", "max_attempts": 3}
    due = timezone.now()
    Schedule.objects.bulk_create(
        Schedule(conversation=row, payload=row.pk, next_run_at=due, **daily) for row in crowd
    )


def work():
    quiet = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
    app.worker_main(["worker", "-P", "threads", "-c", "2", *quiet])


def beat():
    app.Beat(scheduler="celery.beat.Scheduler").run()


globals()[COMMAND](*map(int, NUMBERS))
