"""The dashboard's pages, and the forms on them."""

from typing import Any

from starlette.responses import Response

from bgtasks import wording
from bgtasks.selection import Action, read_state
from bgtasks.tasks import units
from bgtasks.web.admin import render
from bgtasks.web.admin.chart import SPANS, chart
from bgtasks.web.admin.routing import ACTION, FILTERS, Routes, Visit

routes = Routes()

_SCHEDULES_A_PAGE = 100
_TAGS_COUNTED = 1000
"""Jobs with a tag are counted one by one, so a request stops at this many."""


@routes.add("GET", "/")
async def overview(visit: Visit) -> Response:
    supervisor = visit.operations.supervisor
    span = units.choice("span", visit.request.query_params.get("span", "hour"), tuple(SPANS))
    return await _page(
        visit,
        "overview",
        span=span,
        chart=await chart(supervisor.engine, span),
        health=await supervisor.health(),
        dead=(await visit.operations.jobs(state="dead", limit=5)).jobs,
    )


@routes.add("GET", "/jobs")
async def jobs(visit: Visit) -> Response:
    if id := visit.request.query_params.get("job", "").strip():
        return render.redirect(visit, f"/job/{(await visit.operations.job(id)).info.id}")
    filters, before = _filters(visit), visit.request.query_params.get("before") or None
    page = await visit.operations.jobs(before=before, **filters)
    return await _page(visit, "jobs", page=page, filters=filters, before=before)


@routes.add("GET", f"/matching/{ACTION}")
async def confirm(visit: Visit, action: Action) -> Response:
    filters = _filters(visit)
    count = await visit.operations.count(action, at_most=_TAGS_COUNTED, **filters)
    or_more = "tag" in filters and count >= _TAGS_COUNTED
    return await _page(
        visit, "confirm", action=action, filters=filters, count=count, or_more=or_more
    )


@routes.add("POST", f"/matching/{ACTION}")
async def apply_to_matching(visit: Visit, action: Action) -> Response:
    changed = await visit.operations.apply(action, **_filters(visit))
    back = f"/jobs?{visit.request.query_params}"
    return render.redirect(visit, back, wording.changed(action, changed))


@routes.add("POST", f"/selected/{ACTION}")
async def apply_to_selected(visit: Visit, action: Action) -> Response:
    form = await visit.form()
    ids = form.getlist("id")
    changed, refusals = await visit.operations.apply_to_each(action, ids)
    notice = wording.changed(action, changed)
    if refusals:
        notice += f" Left {len(refusals)} unchanged. {refusals[0]}"
    return render.redirect(visit, form.get("back"), notice if ids else "Select some jobs first.")


@routes.add("GET", "/job/([^/]+)")
async def job(visit: Visit, id: str) -> Response:
    detail = await visit.operations.job(id)
    return await _page(visit, "job", job=detail.info, steps=list(detail.steps.items()))


@routes.add("POST", "/queues/(pause|resume)")
async def pause_queue(visit: Visit, verb: str) -> Response:
    queue = (await visit.form()).get("queue", "")
    await visit.operations.set_paused(queue, verb == "pause")
    return render.redirect(visit, "/", wording.paused("queue", queue, verb == "pause"))


@routes.add("GET", "/schedules")
async def schedules(visit: Visit) -> Response:
    after = visit.request.query_params.get("after", "")
    rest = [one for one in await visit.operations.schedules() if one.id > after]
    shown = sorted(rest, key=lambda one: one.id)[:_SCHEDULES_A_PAGE]
    return await _page(visit, "schedules", schedules=shown, more=len(rest) > len(shown))


@routes.add("POST", "/schedules/(trigger|pause|resume)")
async def change_schedule(visit: Visit, verb: str) -> Response:
    form = await visit.form()
    id = form.get("id", "")
    if verb == "trigger":
        job_id = await visit.operations.trigger_schedule(id)
        return render.redirect(visit, f"/job/{job_id}", f"Made an extra run of {id}.")
    await visit.operations.set_schedule_paused(id, verb == "pause")
    return render.redirect(visit, form.get("back"), wording.paused("schedule", id, verb == "pause"))


@routes.add("GET", "/workers")
async def workers(visit: Visit) -> Response:
    return await _page(visit, "workers")


async def _page(visit: Visit, name: str, **values: Any) -> Response:
    return render.page(visit, name, overview=await visit.operations.overview(), **values)


def _filters(visit: Visit) -> dict[str, Any]:
    """A form sends its empty fields too."""
    query = visit.request.query_params
    filters: dict[str, Any] = {
        name: value for name in FILTERS if (value := query.get(name, "").strip())
    }
    return filters | ({"state": read_state(filters["state"])} if "state" in filters else {})
