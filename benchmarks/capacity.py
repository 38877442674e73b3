"""How much a site carries, and how its costs grow. It needs PostgreSQL."""

import asyncio
import os
import resource
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AsyncExitStack
from statistics import median

import pytest
from django.db import connection
from websockets.asyncio.client import connect

from agents_app import Agent, user_message
from agents_app.models import Conversation, Message, Submission
from benchmarks.running import at_defaults, cpu_seconds, memory_mb, stream, threads

pytestmark = pytest.mark.timeout(3600)

STREAMS = [int(number) for number in os.environ.get("STREAMS", "50 200 500 1500").split()]
SOCKETS = 2000


def scalar(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


def seconds(function, *args):
    began = time.perf_counter()
    function(*args)
    return time.perf_counter() - began


@pytest.mark.parametrize("streams", STREAMS)
def test_streams(deployment, mock_llm, node, streams):
    web = at_defaults(deployment, mock_llm)
    pid, peaks = web.popen.pid, (0, 0, 0)
    others = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"
    with ThreadPoolExecutor() as pool:
        run = pool.submit(stream, node, web.url, streams, [pid])
        while wait([run], timeout=0.5).not_done:
            now = scalar(others), threads(pid), memory_mb(pid)
            peaks = tuple(map(max, peaks, now))
    assert set(Submission.objects.values_list("status", "claims")) == {("completed", 1)}  # No lease was lost.
    lag = "p50 {streams_p50:.0f} ms, p99 {streams_p99:.0f} ms, at worst {streams_worst:.0f} ms"
    rest = "first token p99 {streams_first:.0f} ms, {streams_cpu:.0f} µs a token"
    print(f"\n{streams} streams: lag {lag}; {rest};".format(**run.result()), end=" ")
    print("at most {} connections, {} threads and {:.0f} MB.".format(*peaks))


def test_idle_sockets(deployment, mock_llm):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    web = at_defaults(deployment, mock_llm)
    pids = [process.popen.pid for process in deployment.processes]
    Conversation.objects.bulk_create(Conversation(agent="timed", name=str(n)) for n in range(SOCKETS))
    transactions = (
        "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = current_database()"
    )

    def watch(label, length):
        before, done = [cpu_seconds(pid) for pid in pids], scalar(transactions)
        time.sleep(length)
        shares = [(cpu_seconds(pid) - used) / length for pid, used in zip(pids, before, strict=True)]
        print(f"\n{label}: {sum(shares):.1%} of a core", end=" ")
        print("(web {:.1%}, worker {:.1%}, beat {:.1%}),".format(*shares), end=" ")
        print(f"{(scalar(transactions) - done) / length:.0f} transactions a second.")

    async def with_sockets():
        async with AsyncExitStack() as stack:
            for n in range(SOCKETS):
                address = f"ws://127.0.0.1:{web.port}/agents/timed/{n}"
                socket = await stack.enter_async_context(connect(address, proxy=None, ping_interval=None))
                await socket.recv()
            # Long enough for each to be authorized anew.
            await asyncio.to_thread(watch, f"With {SOCKETS:,} sockets", 45)
            return memory_mb(pids[0])

    time.sleep(3)
    without = memory_mb(pids[0])
    print(f"A socket takes {(asyncio.run(with_sockets()) - without) * 1024 / SOCKETS:.0f} KB.")


def test_growth(local, mock_llm):
    class Plain(Agent):
        model = mock_llm

    def with_history(name, length):
        Plain(name).persist_messages([user_message("Hello")])
        row, said = Conversation.objects.get(name=name), user_message("lorem ipsum " * 16)
        turns = ({**said, "id": str(n), "role": ("user", "assistant")[n % 2]} for n in range(length))
        rows = (Message(conversation=row, message_id=m["id"], role=m["role"], data=m) for m in turns)
        Message.objects.bulk_create(rows, batch_size=1000)
        return Plain(name)

    def among(conversations, *agents):
        numbers = range(Conversation.objects.count(), conversations)
        others = (Conversation(agent="plain", name=str(n)) for n in numbers)
        Conversation.objects.bulk_create(others, batch_size=1000)
        connection.cursor().execute("ANALYZE")
        rounds = [[seconds(agent.save_messages, "tokens=10") for agent in agents] for _ in range(100)]
        return [median(times) * 1000 for times in zip(*rounds, strict=True)]

    short, long = among(1000, with_history("short", 1000), with_history("long", 10_000))
    [crowded] = among(100_000, with_history("other", 1000))
    assert set(Submission.objects.values_list("status", flat=True)) == {"completed"}
    print(f"\nA turn takes {short:.1f} ms on 1,000 messages among 1,000 conversations,", end=" ")
    print(f"{long:.1f} ms on 10,000 messages, and {crowded:.1f} ms among 100,000 conversations.")


def test_long_replies(local):
    class Wordy(Agent):
        async def on_chat_message(self, turn):
            for _ in range(int(self.name.partition("-")[0])):
                yield "word "

    times = [[seconds(Wordy(f"{n}-{r}").save_messages, "Go") for n in (5000, 50_000)] for r in range(5)]
    short, long = map(median, zip(*times, strict=True))
    assert Wordy("50000-0").submissions.get().result.text == "word " * 50_000
    print(
        f"\n5,000 chunks take {short:.2f} s and 50,000 take {long:.2f} s: {long / short:.1f} times as long."
    )
