"""A small shop's background work: a welcome mail, a slow report and a daily billing sync."""

import asyncio
import csv
import json
import logging
import os
import random
from collections.abc import AsyncIterator
from dataclasses import asdict
from email import message_from_bytes
from email.message import EmailMessage
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query
from fastapi.responses import RedirectResponse, StreamingResponse
from pydantic import BaseModel, Field

from bgtasks import BackgroundMiddleware, JobInfo, NotFound, Supervisor, background, current_job

logging.basicConfig(format="%(levelname)-9s %(name)s: %(message)s")
logging.getLogger("bgtasks").setLevel(logging.INFO)

DATA = Path(os.environ.get("EXAMPLE_DATA") or Path(__file__).parent / "data")
MAIL = DATA / "mail"
MAIL.mkdir(parents=True, exist_ok=True)

supervisor = Supervisor(
    os.environ.get("BGTASKS_URL") or f"sqlite:///{DATA / 'jobs.db'}", keep_dead_count=500
)
app = FastAPI(title="bgtasks example")
app.add_middleware(BackgroundMiddleware, supervisor=supervisor)


@app.get("/", include_in_schema=False)
async def home() -> RedirectResponse:
    return RedirectResponse("/docs")


def deliver(to: str, subject: str, text: str) -> None:
    """Stands in for a mail server: each message becomes a file."""
    message = EmailMessage()
    message["To"], message["Subject"] = to, subject
    message.set_content(text)
    # A job runs at least once. With the job's id as its name, a repeat replaces the first file.
    (MAIL / f"{current_job().id}.eml").write_text(message.as_string(), encoding="utf-8")


# A sign-up: the route answers at once, and the mail follows.


class SignUp(BaseModel):
    email: str = Field(pattern=r"^[\w.+'-]+@[\w.-]+$", max_length=254)


@background
def send_welcome(email: str) -> None:
    if current_job().attempt == 1 and random.random() < 1 / 3:
        raise ConnectionError("The mail server is busy. (This example fails now and then.)")
    deliver(email, "Welcome", "Thank you for signing up.")


@app.post("/signup")
async def signup(form: SignUp) -> dict[str, str]:
    job = send_welcome(form.email)  # Stored before the response, run after it.
    return {"job": job.id}


# A slow report: the route itself is the task, so the client gets 202 and a status URL.


class Report(BaseModel):
    pages: int
    total: int


async def add_up(page: int) -> int:
    await asyncio.sleep(0.5)  # Stands in for a slow query.
    return sum(range(page * 100))


@app.post("/reports")
@background
async def build_report(pages: Annotated[int, Query(ge=1, le=600)] = 40) -> Report:
    job, total = current_job(), 0
    for page in range(1, pages + 1):
        # A step's result is stored, so after a crash the report goes on from where it was.
        total += await job.step(f"page {page}", add_up, page)
        job.progress(page, pages)
    return Report(pages=pages, total=total)


@app.get("/reports/{id}/events")
async def report_events(id: str) -> StreamingResponse:
    """A report's progress as server-sent events. A real app first checks whose report it is."""
    job = supervisor.job(id)
    try:
        is_report = (await job.info()).task == build_report.name
    except NotFound:
        is_report = False
    if not is_report:
        raise HTTPException(404, "There is no such report.")

    async def events() -> AsyncIterator[str]:
        async for info in job.watch():
            progress = info.progress and asdict(info.progress)
            event = {"state": info.state, "progress": progress, "result": info.result}
            yield f"data: {json.dumps(event)}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


# A daily billing sync: one job at midnight, however many processes serve the app.


@background
def alert_staff(dead: JobInfo) -> None:
    deliver("staff@example.com", f"{dead.task} has failed", f"Job {dead.id}: {dead.error}")


@background(
    cron="0 0 * * *",
    attempts=3,
    backoff=2,  # About two seconds before the second attempt, and four before the third.
    concurrency=5,
    keep_count=100,
    on_dead=alert_staff,
)
def sync_billing(outage: bool = False) -> int:
    """Export a line for each welcomed customer. `outage=true` shows what a dead job does."""
    if outage:
        raise ConnectionError("The billing service is down.")
    mails = [message_from_bytes(path.read_bytes()) for path in MAIL.glob("*.eml")]
    customers = sorted({mail["To"] for mail in mails if mail["Subject"] == "Welcome"})
    day = current_job().scheduled_at.date()
    with (DATA / f"billing-{day}.csv").open("w", newline="", encoding="utf-8") as export:
        csv.writer(export).writerows((day, customer) for customer in customers)
    return len(customers)
