"""Prometheus metrics. They come from the store, so every process gives those of all."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from starlette.responses import Response

from bgtasks.engine.tallies import BOUNDS, OUTCOMES, Totals
from bgtasks.operations import Operations, Overview
from bgtasks.records import State

_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_TIMES = {
    "wait": "Seconds from when an attempt fell due until it started.",
    "run": "Seconds that an attempt ran.",
}


async def scrape(operations: Operations) -> Response:
    engine = operations.supervisor.engine
    totals = await engine.run(engine.tallies.totals())
    snapshot = _Snapshot(await operations.overview(), totals)
    return Response(generate_latest(snapshot), media_type=_MEDIA_TYPE)


@dataclass
class _Snapshot(Collector):
    overview: Overview
    totals: Totals

    def collect(self) -> Iterator[Metric]:
        yield from self._queues()
        yield GaugeMetricFamily(
            "bgtasks_workers",
            "Live processes that run jobs.",
            sum(worker.runs_jobs for worker in self.overview.workers),
        )
        yield self._attempts()
        yield from map(self._histogram, _TIMES)

    def _queues(self) -> list[GaugeMetricFamily]:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"bgtasks_{name}", meaning, labels=["queue", *labels])

        depth = gauge("queue_depth", "Queued jobs.")
        oldest = gauge("oldest_queued_seconds", "How long the oldest queued job has been due.")
        paused = gauge("queue_paused", "1 while the queue is paused.")
        jobs = gauge("jobs", "Jobs in the store.", "state")
        for queue in self.overview.queues:
            depth.add_metric([queue.name], queue.counts[State.QUEUED])
            oldest.add_metric([queue.name], queue.oldest_queued_seconds)
            paused.add_metric([queue.name], queue.paused)
            for state, count in queue.counts.items():
                jobs.add_metric([queue.name, state.value], count)
        return [depth, oldest, paused, jobs]

    def _attempts(self) -> Metric:
        family = CounterMetricFamily(
            "bgtasks_attempts", "Attempts that have ended.", labels=["queue", "task", "outcome"]
        )
        for labels, amounts in self.totals.get("outcome", {}).items():
            # With no zero before it, `increase()` would miss a task's first death.
            for outcome in OUTCOMES:
                family.add_metric([*labels, outcome], amounts.get(outcome, 0))
        return family

    def _histogram(self, kind: str) -> Metric:
        family = HistogramMetricFamily(
            f"bgtasks_{kind}_seconds", _TIMES[kind], labels=["queue", "task"]
        )
        for labels, amounts in self.totals.get(kind, {}).items():
            counts = accumulate(amounts.get(str(bound), 0) for bound in BOUNDS)
            buckets = list(zip(map(floatToGoString, BOUNDS), counts, strict=True))
            family.add_metric(labels, buckets, amounts.get("sum", 0))
        return family
