"""One process's share of the races. It reads a race's name and key from each line, and prints what it saw."""

import asyncio
import json
import sys

import django

django.setup()

from chat_state import cleanup  # noqa: E402
from tests.chat_state.samples import HOUR, connected, entry  # noqa: E402

TASKS = 3


async def lock(state, key, me):
    return me if await state.acquire_lock(key, HOUR) else None


async def claim(state, key, me):
    return me if await state.set_if_not_exists(key, me, HOUR) else None


async def drain(state, key, me):
    ids = []
    while taken := await state.dequeue(key):
        ids.append(int(taken.message.id))
    return {"ids": ids, "left": await state.queue_depth(key)}


async def pipe(state, key, me):
    ids = []
    for number in range(5):
        await state.enqueue(key, entry(f"{me}.{number}"), 10_000)
        if number % 2:
            ids.append((await state.dequeue(key)).message.id)
    return {"me": me, "ids": ids}


async def append(state, key, me):
    for number in range(5):
        await state.append_to_list(key, [me, number])
    return me


async def capped(state, key, me):
    await state.append_to_list(key, me, max_length=3, ttl_ms=HOUR)
    return await state.enqueue(key, entry(me), 3)


async def beside_a_cleanup(state, key, me):
    if me.endswith(".0"):
        return await asyncio.to_thread(cleanup.run_batch)
    return await state.set(f"thread-state:{key}:{me}", 1, HOUR)


async def main(who):
    state = await connected()
    for line in sys.stdin:
        race, key = line.split()
        seen = await asyncio.gather(*(globals()[race](state, key, f"{who}.{n}") for n in range(TASKS)))
        print(json.dumps(seen), flush=True)


asyncio.run(main(sys.argv[1]))
