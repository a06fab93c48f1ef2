"""OpenTelemetry: a span for each attempt, in the trace of whoever made the job."""

import sys
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bgtasks.engine.current import CurrentJob


class Tracing:
    def __init__(self) -> None:
        from opentelemetry import propagate, trace

        self._propagate = propagate
        self._kind = trace.SpanKind.CONSUMER
        self._tracer = trace.get_tracer("bgtasks")

    @classmethod
    def if_configured(cls) -> "Tracing | None":
        """Tracing is on once the app has set a tracer provider. Until then it costs nothing."""
        trace = sys.modules.get("opentelemetry.trace")
        if not hasattr(trace, "get_tracer_provider") or trace is None:
            return None
        unset = trace.ProxyTracerProvider, trace.NoOpTracerProvider
        return None if isinstance(trace.get_tracer_provider(), unset) else cls()

    def carrier(self) -> dict[str, str]:
        carrier: dict[str, str] = {}
        self._propagate.inject(carrier)
        return carrier

    def span(self, job: "CurrentJob") -> AbstractContextManager[Any]:
        return self._tracer.start_as_current_span(
            f"process {job.task}",
            self._propagate.extract(job._attempt.envelope.get("trace", {})),
            self._kind,
            {
                "messaging.system": "bgtasks",
                "messaging.operation.type": "process",
                "messaging.destination.name": job.queue,
                "messaging.message.id": job.id,
                "bgtasks.task": job.task,
                "bgtasks.attempt": job.attempt,
            },
        )
