"""`python -m benchmarks [section ...] [--stores ...] [--rounds N]`"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks import over_http, trial
from benchmarks.million import JOBS, MILLION
from benchmarks.report import Report
from tests.support.servers import PostgresServer, RedisServer, find_program

PEERS = {"sqlite": "huey", "redis": "bullmq", "postgres": "pgqueuer"}


@contextmanager
def empty_stores(store):
    """Yields a function that gives an empty store's URL, on a server that is ours alone."""
    if store == "sqlite":
        with tempfile.TemporaryDirectory() as folder:
            yield lambda: f"sqlite:///{folder}/{uuid.uuid4().hex}.db"
    else:
        with RedisServer() if store == "redis" else PostgresServer() as server:
            yield server.fresh_url


@contextmanager
def fresh(store):
    """An empty store on a new server, so that no trial pays for another's clean-up."""
    with empty_stores(store) as new_url:
        yield new_url()


def library(store, function, *arguments):
    def run():
        with fresh(store) as url:
            return trial.run(function, url, *arguments)

    return run


def served(store, runner, path="/job", **how):
    def run():
        with fresh(store) as url:
            return over_http.jobs_run(url, runner, path, **how)

    return run


def http(report, stores):
    trials = {"BackgroundTasks": served("sqlite", "starlette")}
    for store in stores:
        trials[f"bgtasks on {store}"] = served(store, "bgtasks")
        trials[f"{PEERS[store]} on {store}"] = served(store, PEERS[store])
    trials["fastapi-taskflow on sqlite"] = served("sqlite", "taskflow")
    report.compare("HTTP, jobs accepted and run a second", trials, rounds=report.rounds * 5)


def collector(report, stores):
    """What bgtasks gains by raising the collector's threshold, and what its rival would."""

    def with_threshold(runner, threshold):
        return served("sqlite", runner, env={**os.environ, "BENCH_GC_THRESHOLD": str(threshold)})

    trials = {
        "BackgroundTasks": served("sqlite", "starlette"),
        "bgtasks": served("sqlite", "bgtasks"),
        "BackgroundTasks, threshold raised": with_threshold("starlette", 20_001),
        "bgtasks, threshold left alone": with_threshold("bgtasks", 701),
    }
    report.compare("HTTP on sqlite by collector, jobs a second", trials, rounds=report.rounds * 3)


def overhead(report, stores):
    """Short loads in turn, because the difference is smaller than the machine's drift."""
    samples = {"no middleware": [], "bgtasks": []}
    for _ in range(report.rounds):
        with (
            fresh("sqlite") as url,
            over_http.serving(url, "starlette") as bare,
            over_http.serving(url, "bgtasks") as ours,
        ):
            for _ in range(8):
                for values, app in zip(samples.values(), (bare, ours), strict=True):
                    values.append(app.requests_a_second("/nothing", 1))
    report.show("HTTP with no job, requests a second", samples)


def peers(report, stores):
    def side_by_side(function, *arguments, stores):
        return {
            f"{name} on {store}": library(store, f"library.{function}", name, *arguments)
            for store in stores
            for name in (PEERS[store], "bgtasks")
            if (name, function) != ("huey", "bulk")  # It has no such call.
        }

    for store in stores:
        for title, *measure in (
            ("One caller", "enqueue", 1),
            ("64 callers", "enqueue", 64),
            ("Drain", "drain"),
        ):
            report.compare(
                f"{title} on {store}, jobs a second", side_by_side(*measure, stores=[store])
            )
    report.compare("Batches of 1,000, jobs a second", side_by_side("bulk", stores=stores[::-1]))
    report.compare("Call to start when idle, p50 in ms", side_by_side("latency", stores=stores))


def features(report, stores):
    kinds = {
        "plain jobs": "plain",
        "with the metrics' counting taken out": "no tallies",
        "beside limits, keys, edges and schedules": "beside features",
        "100,000 others behind one key": "behind a key",
        "100,000 others in a paused queue": "in a paused queue",
        "100,000 others in the future": "in the future",
        "10,000 distinct limit keys": "keys",
        "unique jobs": "unique",
        "100 queues of 5 slots": "queues",
        "def tasks": "def",
        "one step each": "steps",
        "each fails once": "retries",
    }
    for store in stores:
        with ExitStack() as stack:
            new_url = stack.enter_context(empty_stores(store))
            trials = {
                name: stack.enter_context(trial.on_cue("features.drain_on_cue", new_url(), kind))
                for name, kind in kinds.items()
            }
            title = f"Drain on {store} by kind, jobs a second"
            report.compare(title, trials, rounds=report.rounds * 3)


def idle(report, stores):
    for title, function in (
        ("Idle with 1,000 schedules, % of a core", "features.idle_share"),
        ("Call to start in another process, p99 in ms", "features.wake_up"),
    ):
        report.compare(title, {store: library(store, function) for store in stores}, rounds=1)


def wide(report, stores):
    report.compare(
        "Model arguments on sqlite, jobs called and run a second",
        {
            f"{size:,} bytes": library("sqlite", "features.round_trip", size)
            for size in (100, 10_000, 10**6)
        },
    )
    report.compare(
        "HTTP with def routes and def tasks, jobs a second",
        {name: served("sqlite", name, "/def") for name in ("starlette", "bgtasks")},
    )
    with tempfile.TemporaryDirectory() as folder:
        shim, source = Path(folder, "slow_disk.so"), Path(__file__).with_name("slow_disk.c")
        subprocess.run(
            [find_program("cc", "gcc"), "-shared", "-fPIC", "-o", shim, source], check=True
        )
        slow = {**os.environ, "LD_PRELOAD": str(shim)}
        report.compare(
            "HTTP on sqlite by set-up, jobs a second",
            {
                "a job from a handler": served("sqlite", "bgtasks"),
                "a background route": served("sqlite", "bgtasks", "/route"),
                "four worker processes": served("sqlite", "bgtasks", workers=4),
                "a 5 ms sync": served("sqlite", "bgtasks", env=slow),
                "a 5 ms sync, huey": served("sqlite", "huey", env=slow),
            },
        )
    report.compare(
        "Start-up, ms",
        {
            "import fastapi": lambda: _milliseconds("-c", "import fastapi"),
            "import fastapi, bgtasks": lambda: _milliseconds("-c", "import fastapi, bgtasks"),
            "import bgtasks": lambda: _milliseconds("-c", "import bgtasks"),
            "bgtasks --help": lambda: _milliseconds("-m", "bgtasks", "--help"),
        },
    )


def _milliseconds(*arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return (time.perf_counter() - began) * 1000


def million(report, stores):
    for store in stores:
        with empty_stores(store) as new_url:
            _million(report, store, new_url(), new_url())


def _million(report, store, url, small_url):
    runs, pages = {"otherwise empty": []}, {}

    def work(name):
        for _ in range(report.rounds):
            for key, where in (("otherwise empty", small_url), (name, url)):
                if key != "a million queued":
                    trial.run("million.add", where, JOBS)
                runs.setdefault(key, []).append(trial.run("million.work", where))

    def other_routes():
        with over_http.serving(url, "bgtasks", env={**os.environ, "BENCH_KEEP_ALL": "1"}) as app:
            return [app.load("/nothing", 2, connections=1)["p99"] for _ in range(3)]

    trial.run("million.add", url, MILLION + JOBS * report.rounds)
    pages["queued"] = trial.run("million.pages", url)
    work("a million queued")
    draining = other_routes()
    trial.run("million.finish", url)
    resting = other_routes()
    pages["finished"] = trial.run("million.pages", url)
    work("a million finished")
    for column, title in enumerate(("Drain, jobs a second", "Memory, MB")):
        report.show(
            f"{title}, on {store}", {name: [run[column] for run in runs[name]] for name in runs}
        )
    report.show(
        f"Reads on {store}, ms",
        {
            f"{read}, a million {state}": [pages[state][column]]
            for column, read in enumerate(("health", "slowest page"))
            for state in pages
        },
    )
    report.show(
        f"Other routes on {store}, p99 in ms", {"idle": resting, "a million draining": draining}
    )


SECTIONS = {
    one.__name__: one for one in (http, collector, overhead, peers, features, idle, wide, million)
}

parser = argparse.ArgumentParser()
parser.add_argument("sections", nargs="*", help=f"some of {', '.join(SECTIONS)}; by default all")
parser.add_argument("--stores", nargs="+", choices=PEERS, default=list(PEERS))
parser.add_argument("--rounds", type=int, default=3)
options = parser.parse_args()
if unknown := set(options.sections) - SECTIONS.keys():
    parser.error(f"no section {unknown.pop()!r}; choose from {', '.join(SECTIONS)}")
report = Report(options.rounds)
for section in options.sections or SECTIONS:
    SECTIONS[section](report, options.stores)
