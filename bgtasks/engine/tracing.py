"""OpenTelemetry: a span for each attempt, in the trace of whoever made the job."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from bgtasks.engine.outbox import current_outbox
from bgtasks.engine.verdicts import Stop
from bgtasks.errors import Retry

if TYPE_CHECKING:
    from bgtasks.engine.current import CurrentJob


class Tracing:
    def __init__(self) -> None:
        from opentelemetry import context, propagate, trace

        self._context = context
        self._propagate = propagate
        self._trace = trace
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

    @contextmanager
    def span(self, job: "CurrentJob") -> Iterator[None]:
        outbox = current_outbox.get()
        assert outbox and outbox.attempt, "Wrappers run inside their attempt."
        attempt, trace = outbox.attempt, self._trace
        # This brings the baggage too. The attempt's context ends with it, so nothing is detached.
        self._context.attach(self._propagate.extract(attempt.envelope.get("trace", {})))
        with self._tracer.start_as_current_span(
            f"process {job.task}",
            kind=trace.SpanKind.CONSUMER,
            attributes={
                "messaging.system": "bgtasks",
                "messaging.operation.type": "process",
                "messaging.destination.name": job.queue,
                "messaging.message.id": job.id,
                "bgtasks.task": job.task,
                "bgtasks.attempt": job.attempt,
            },
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except BaseException as error:
                # Asking to run later is no failure, and neither is a shutdown or a cancellation.
                if not (attempt.stopped or isinstance(error, Retry)):
                    span.record_exception(error)
                    span.set_attribute("error.type", type(error).__qualname__)
                    span.set_status(trace.StatusCode.ERROR, type(error).__qualname__)
                raise
            finally:
                if attempt.stopped is Stop.TIMEOUT:
                    span.set_attribute("error.type", "TimeoutError")
                    span.set_status(trace.StatusCode.ERROR, "TimeoutError")
