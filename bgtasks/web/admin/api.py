"""The routes for programs: JSON under /api, and metrics."""

from importlib.util import find_spec

from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from bgtasks.operations import as_json
from bgtasks.selection import Action
from bgtasks.web.admin.routing import ACTION, FILTERS, Routes, Visit

routes = Routes()


@routes.add("GET", "/metrics")
async def metrics(visit: Visit) -> Response:
    if not find_spec("prometheus_client"):
        raise HTTPException(
            501, "Metrics need prometheus-client. Install it, or the `metrics` extra."
        )
    from bgtasks.web.admin.metrics import scrape

    return await scrape(visit.operations)


@routes.add("POST", "/api/tasks/(.+)")
async def enqueue(visit: Visit, task: str) -> Response:
    options = visit.query("delay", "unique", "unique_for")
    if (word := options.get("unique", "").strip().lower()) in ("true", "false"):
        options["unique"] = word == "true"
    body = await visit.body(visit.operations.supervisor.engine.settings.max_payload)
    try:
        # This parser gives up at a depth of 200.
        arguments = from_json(body.strip() or b"{}", allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"The body must be a JSON object of arguments: {error}.") from None
    key = visit.request.headers.get("idempotency-key")
    job = await visit.operations.enqueue(task, arguments, idempotency_key=key, **options)
    return _accepted(visit, job.id, as_json(job))


@routes.add("GET", "/api/overview")
async def overview(visit: Visit) -> Response:
    return JSONResponse(as_json(await visit.operations.overview()))


@routes.add("GET", "/api/jobs")
async def jobs(visit: Visit) -> Response:
    query = visit.query(*FILTERS, "limit", "before")
    if query.get("limit", "").strip().isdecimal():
        query["limit"] = int(query["limit"])
    return JSONResponse(as_json(await visit.operations.jobs(**query)))


@routes.add("POST", f"/api/jobs/{ACTION}")
async def apply_to_matching(visit: Visit, action: Action) -> Response:
    if (await visit.body(1024)).strip() not in (b"", b"{}"):
        raise ValueError(f"Filters go in the query, not the body: /api/jobs/{action}?queue=mail.")
    return JSONResponse({"changed": await visit.operations.apply(action, **visit.query(*FILTERS))})


@routes.add("GET", "/api/jobs/([^/]+)")
async def job(visit: Visit, id: str) -> Response:
    return JSONResponse(as_json(await visit.operations.job(id)))


@routes.add("POST", f"/api/jobs/([^/]+)/{ACTION}")
async def apply_to_one(visit: Visit, id: str, action: Action) -> Response:
    await visit.operations.apply_to(action, id)
    return JSONResponse({"changed": 1})


@routes.add("POST", "/api/queues/(.+)/(pause|resume)")
async def pause_queue(visit: Visit, queue: str, verb: str) -> Response:
    warning = await visit.operations.set_paused(queue, verb == "pause")
    return JSONResponse({"paused": verb == "pause", "warning": warning})


@routes.add("GET", "/api/schedules")
async def schedules(visit: Visit) -> Response:
    return JSONResponse({"schedules": as_json(await visit.operations.schedules())})


@routes.add("POST", "/api/schedules/(.+)/trigger")
async def trigger_schedule(visit: Visit, id: str) -> Response:
    job_id = await visit.operations.trigger_schedule(id)
    return _accepted(visit, job_id, {"id": job_id})


@routes.add("POST", "/api/schedules/(.+)/(pause|resume)")
async def pause_schedule(visit: Visit, id: str, verb: str) -> Response:
    await visit.operations.set_schedule_paused(id, verb == "pause")
    return JSONResponse({"paused": verb == "pause"})


def _accepted(visit: Visit, id: str, body: object) -> Response:
    return JSONResponse(body, 202, {"Location": f"{visit.base}/api/jobs/{id}"})
