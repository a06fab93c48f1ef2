"""Trials that every contender takes through its library interface."""

import asyncio
import random
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.contenders import contender
from benchmarks.trial import Countdown, percentile

SECONDS = 1.5


async def enqueue(url, name, callers):
    """Jobs a second, from callers that each wait for their job to be stored."""
    async with contender(name)(url, None, work=False) as producer:
        await producer.enqueue(0)
        began = time.perf_counter()

        def call_blocking(_):
            count = 0
            while time.perf_counter() - began < SECONDS:
                producer.blocking(count := count + 1)
            return count

        async def call():
            count = 0
            while time.perf_counter() - began < SECONDS:
                await producer.enqueue(count := count + 1)
            return count

        if producer.blocking:
            with ThreadPoolExecutor(callers) as threads:
                counts = list(threads.map(call_blocking, range(callers)))
        else:
            counts = await asyncio.gather(*(call() for _ in range(callers)))
        return sum(counts) / (time.perf_counter() - began)


async def bulk(url, name):
    """Jobs a second, a thousand to a call."""
    async with contender(name)(url, None, work=False) as producer:
        await producer.bulk(1000)
        began = time.perf_counter()
        for _ in range(20):
            await producer.bulk(1000)
        return 20_000 / (time.perf_counter() - began)


async def drain(url, name):
    """Jobs a second, from a backlog."""
    async with contender(name)(url, None, work=False) as producer:
        jobs = 5000 if name in ("huey", "bullmq") else 20_000  # The slowest would take too long.
        for number in range(jobs // 1000 if producer.bulk else jobs):
            await (producer.bulk(1000) if producer.bulk else producer.enqueue(number))
    countdown = Countdown(jobs)
    async with contender(name)(url, countdown, work=True):
        return await countdown.rate()


async def latency(url, name):
    """The median milliseconds from a call to the start of its job, in an idle process."""
    loop, starts, delays = asyncio.get_running_loop(), asyncio.Queue(), []

    def ran():
        loop.call_soon_threadsafe(starts.put_nowait, time.perf_counter())

    async with contender(name)(url, ran, work=True) as producer:
        await asyncio.sleep(0.3)
        for number in range(120):
            called = time.perf_counter()
            await producer.enqueue(number)
            delays.append(await starts.get() - called)
            await asyncio.sleep(random.uniform(0.005, 0.015))
    return percentile(delays[20:], 0.5) * 1000
