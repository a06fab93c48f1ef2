"""What clients were told, what jobs did and what was broken when. It never reads the store."""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from chaos.app import JOBS_PER_REQUEST

ENDINGS = ("kill", "terminate")


@dataclass
class Fault:
    kind: str
    pid: int | None
    """`None` for a fault of the store, which every process meets."""
    began: float
    ended: float = math.inf

    def overlaps(self, began, ended):
        return self.began <= ended and began <= self.ended


@dataclass
class Run:
    pid: int
    began: float
    crashes: int = 0
    ended: float | None = None
    done: bool = False


class Ledger:
    def __init__(self):
        self.acknowledged = []
        self.refused = []
        self.faults = []
        self.runs = defaultdict(list)
        self.ticks = defaultdict(set)

    def answered(self, key, status):
        jobs = self.acknowledged if status < 400 else self.refused
        jobs += [f"{key}/{number}" for number in range(JOBS_PER_REQUEST)]

    def read(self, lines):
        for event, key, pid, at, *crashes in map(str.split, lines):
            if event == "tick":
                tick, job = key.split("/")
                self.ticks[tick].add(job)
            elif event == "start":
                self.runs[key].append(Run(int(pid), float(at), *map(int, crashes)))
            else:
                run = next(run for run in self.runs[key] if run.pid == int(pid) and not run.ended)
                run.ended, run.done = float(at), event == "done"

    @property
    def kills(self):
        return sum(fault.kind == "kill" for fault in self.faults)

    def lost(self):
        return [
            key for key in self.acknowledged if not any(run.done for run in self.runs.get(key, ()))
        ]

    def repeats(self):
        return [(key, *pair) for key, runs in self.runs.items() for pair in pairwise(runs)]

    def recoveries(self):
        """For each replay after a kill, the seconds that it took and the deaths that it met.

        A job can pass to a process that is killed before starting it, and the ledger then sees only
        the sum of two recoveries. It times none during a fault of the store or a freeze.
        """
        killed_at = {fault.pid: fault.began for fault in self.faults if fault.kind == "kill"}
        others = [fault for fault in self.faults if fault.kind not in ENDINGS]
        return [
            (replay.began - killed_at[run.pid], max(1, replay.crashes - run.crashes))
            for _, run, replay in self.repeats()
            if run.pid in killed_at
            and not any(fault.overlaps(run.began, replay.began) for fault in others)
        ]

    def violations(self, *, leases):
        """Each broken promise, with the jobs that show it. SQLite, with no leases, is stricter."""
        ended_at = {fault.pid: fault.began for fault in self.faults if fault.kind in ENDINGS}
        causes = [fault for fault in self.faults if leases or fault.kind in ENDINGS]
        found = {
            "lost": self.lost(),
            "ran although the request failed": [key for key in self.refused if key in self.runs],
            "ticks with two jobs": [tick for tick, jobs in self.ticks.items() if len(jobs) > 1],
            "repeated with no fault to explain it": [
                key
                for key, run, replay in self.repeats()
                if not any(
                    fault.pid in (None, run.pid) and fault.overlaps(run.began, replay.began)
                    for fault in causes
                )
            ],
            "overlapped": [
                key
                for key, run, replay in self.repeats()
                if not leases and replay.began < (run.ended or ended_at.get(run.pid, math.inf))
            ],
            "recovered late": [
                seconds
                for seconds, deaths in self.recoveries()
                if seconds > deaths * (10 if leases else 1)
            ],
        }
        return {promise: cases for promise, cases in found.items() if cases}
