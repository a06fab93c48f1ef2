"""Where no lifespan arrives, each in a process of its own, which must also exit."""

import textwrap

import pytest

APP = """
import asyncio, gc, threading, time
from concurrent.futures import ThreadPoolExecutor

import httpx
from fastapi import BackgroundTasks, FastAPI
from fastapi.testclient import TestClient
from bgtasks import BackgroundMiddleware, Supervisor, background

supervisor = Supervisor()
app = FastAPI()
app.add_middleware(BackgroundMiddleware, supervisor=supervisor)
gate = threading.Event()
gate.set()

@background
async def work(n: int) -> int:
    while not gate.is_set():
        await asyncio.sleep(0.005)
    return n

@app.post("/work")
async def start(n: int, tasks: BackgroundTasks):
    work(n)
    tasks.add_task(work, -n)

async def post(*numbers, app=app, path="/work"):
    transport = httpx.ASGITransport(app)
    async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
        for response in await asyncio.gather(*(client.post(f"{path}?n={n}") for n in numbers)):
            response.raise_for_status()

async def report(supervisor=supervisor):
    await supervisor.wait_idle()
    print(sorted(job.result for job in await supervisor.jobs()))

async def post_and_report(*numbers, **options):
    await post(*numbers, **options)
    gc.collect()
    gate.set()
    await report()
"""

SCRIPTS = {
    "ASGITransport": "asyncio.run(post_and_report(1, 2))",
    "TestClient without with": """
        with ThreadPoolExecutor() as pool:
            list(pool.map(TestClient(app).post, ["/work?n=1", "/work?n=2"]))
        asyncio.run(report())
    """,
    "a mounted app": """
        parent = FastAPI()
        parent.mount("/shop", app)
        with TestClient(parent) as client:
            client.post("/shop/work?n=1")
            client.post("/shop/work?n=2")
            asyncio.run(report())
    """,
    "several asyncio.run calls": """
        gate.clear()
        asyncio.run(post(1))
        asyncio.run(post_and_report(2))
    """,
    "a loop that stands still": """
        loop = asyncio.new_event_loop()
        loop.run_until_complete(post(1))
        asyncio.run(post_and_report(2))
        loop.close()
    """,
    "a lifespan that comes later": """
        TestClient(app).post("/work?n=1")
        with TestClient(app) as client:
            client.post("/work?n=2")
            asyncio.run(report())
    """,
}
ALL_RAN = "[-2, -1, 1, 2]\n"


def run(processes, script, url=None):
    app = APP.replace("Supervisor()", f"Supervisor({url!r})")
    process = processes.run(processes.write("main.py", app + textwrap.dedent(script)))
    assert process.returncode == 0, process.output
    return process.output


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_jobs_are_stored_and_run(processes, script, shared_url):
    output = run(processes, script, shared_url)
    assert output.endswith(ALL_RAN), output
    assert "Traceback" not in output


def test_a_loop_that_is_closed_without_cancelling_loses_nothing(processes, shared_url):
    script = """
        async def post_and_call():
            await post(1)
            while len(supervisor.engine.dispatcher.attempts) < 2:
                await asyncio.sleep(0.005)
            asyncio.get_running_loop().stop()
            work(3)

        gate.clear()
        loop = asyncio.new_event_loop()
        task = loop.create_task(post_and_call())
        loop.run_forever()
        loop.close()
        asyncio.run(post_and_report(2))
    """
    output = run(processes, script, shared_url)
    assert output.endswith("[-2, -1, 1, 2, 3]\n"), output
    assert "Traceback" not in output


@pytest.mark.parametrize(
    "script",
    [
        "asyncio.run(post(1, 2))",
        "for n in (1, 2): TestClient(app).post(f'/work?n={n}')",
        "loop = asyncio.new_event_loop(); loop.run_until_complete(post(1, 2)); loop.close()",
    ],
    ids=["asyncio.run", "TestClient", "closed loop"],
)
def test_a_process_that_ends_at_once_leaves_its_jobs_to_the_next(processes, script):
    assert "Traceback" not in run(processes, script)
    assert run(processes, "with supervisor: asyncio.run(report())").endswith(ALL_RAN)


def test_a_store_that_could_not_be_opened_is_tried_again(processes):
    script = """
        import os
        from bgtasks import StoreError

        os.mkdir("bgtasks.db")
        try:
            asyncio.run(post(9))
        except StoreError:
            os.rmdir("bgtasks.db")
        asyncio.run(post_and_report(1, 2))
    """
    assert run(processes, script) == ALL_RAN


def test_an_earlier_app_does_not_take_a_later_ones_jobs(processes):
    script = """
        TestClient(app).post("/work?n=1")
        asyncio.run(supervisor.wait_idle())
        later = FastAPI(routes=app.routes)
        later.add_middleware(BackgroundMiddleware, supervisor=(second := Supervisor()))
        TestClient(later).post("/work?n=2")
        assert not supervisor.engine.is_open
        asyncio.run(report(second))
    """
    assert run(processes, script) == ALL_RAN
