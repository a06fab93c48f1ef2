import asyncio

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from starlette.responses import Response

from bgtasks import BackgroundMiddleware, Retry, Supervisor, background, current_job
from tests.admin.site import client_of


@pytest.fixture
def spans(monkeypatch):
    """Gives the attempts' finished spans. The real setter works once a process, so it is spared."""
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return lambda: [s for s in exporter.get_finished_spans() if s.kind is trace.SpanKind.CONSUMER]


async def test_each_attempt_is_in_the_requests_trace_even_after_a_replay(shared_url, spans):
    began, requests = asyncio.Event(), []

    @background(name="report", backoff=0)
    async def report():
        if not began.is_set():
            began.set()
            await asyncio.Event().wait()
        if current_job().attempt == 1:
            raise OSError("disk")

    async def app(scope, receive, send):
        with trace.get_tracer("app").start_as_current_span("POST /") as span:
            requests.append(span.get_span_context())
            await Response(report().id)(scope, receive, send)

    async with Supervisor(shared_url, shutdown_timeout=0) as supervisor:
        client = client_of(
            BackgroundMiddleware(app, supervisor=supervisor), None, "http://app.test"
        )
        id = (await client.post("/")).text
        await began.wait()
    async with Supervisor(shared_url) as supervisor:
        await supervisor.job(id).result()

    [request] = requests
    assert [(s.attributes["bgtasks.attempt"], s.status.is_ok) for s in spans()] == [
        (1, True),
        (1, False),
        (2, True),
    ]
    for span in spans():
        assert (span.context.trace_id, span.parent.span_id) == (request.trace_id, request.span_id)
        assert (span.name, span.attributes["messaging.message.id"]) == ("process report", id)
    assert spans()[1].events[0].attributes["exception.type"] == "OSError"


async def test_a_thread_sees_its_span_and_the_callers_baggage(spans):
    @background
    def look() -> list[str]:
        return [
            trace.get_current_span().attributes["messaging.message.id"],
            baggage.get_baggage("shop"),
        ]

    async with Supervisor("memory://"):
        attached = context.attach(baggage.set_baggage("shop", "north"))
        job = look()
        context.detach(attached)
        assert await job.result() == [job.id, "north"]


async def test_a_timeout_is_an_error_and_asking_for_later_is_not(spans):
    @background(timeout=0.05, attempts=1)
    async def wait():
        if not spans():
            raise Retry(after=0)
        await asyncio.Event().wait()

    async with Supervisor("memory://") as supervisor:
        wait()
        await supervisor.wait_idle()

    assert [span.attributes.get("error.type") for span in spans()] == [None, "TimeoutError"]


async def test_with_no_provider_a_job_carries_nothing_and_is_not_wrapped(supervisor):
    @background
    async def plain():
        pass

    job = await plain()

    assert (await supervisor.engine.store.get([job.id]))[job.id].envelope is None
    assert supervisor.engine.wrappers == []
