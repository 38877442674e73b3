"""The work of `ours.py`, with DBOS: `python -m benchmarks.queues.theirs DATABASE_URL COMMAND [ARGUMENT ...]`.

Its queues are polled every 10 ms, where the default of a second would hold it back.
"""

import sys
import threading

from dbos import DBOS

from benchmarks.queues.timing import print_timing

URL, COMMAND, *ARGUMENTS = sys.argv[1:]
QUEUES = {"unlimited": {}, "limited": {"worker_concurrency": 32}, "ordered": {"global_concurrency": 1}}

DBOS(config={"name": "bench", "system_database_url": URL, "application_version": "1", "log_level": "WARNING"})


@DBOS.workflow()
def item(number):
    return number


@DBOS.step()
def step(number):
    return number


@DBOS.workflow()
def workflow(steps):
    for number in range(steps):
        step(number)


def timed(queue, function, arguments):
    DBOS.listen_queues([])
    DBOS.launch()
    enqueue = DBOS.register_queue(queue, polling_interval_sec=0.01, **QUEUES[queue]).enqueue
    print_timing(lambda number: enqueue(function, arguments[number]), len(arguments))
    DBOS.destroy()


def migrate():
    DBOS.launch()
    DBOS.destroy()


def enqueue(count, queue):
    timed(queue, item, range(int(count)))


def start_workflows(count, steps, queue):
    timed(queue, workflow, [int(steps)] * int(count))


def work(queue):
    DBOS.listen_queues([queue])
    DBOS.launch()
    threading.Event().wait()


globals()[COMMAND](*ARGUMENTS)
