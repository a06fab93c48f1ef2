"""The site that test servers serve: `POST /gated:a` calls that task with that key."""

import asyncio
from contextlib import asynccontextmanager

import jobs
from fastapi import Depends, FastAPI

from bgtasks import BackgroundMiddleware


@asynccontextmanager
async def lifespan(app):
    jobs.record("ready")
    yield


app = FastAPI(lifespan=lifespan)
app.add_middleware(BackgroundMiddleware, supervisor=jobs.supervisor)


async def transaction(commit_after: float = 0):
    yield
    if commit_after:
        await asyncio.sleep(commit_after)
        jobs.record("committed")


@app.post("/{spec}", dependencies=[Depends(transaction)])
async def call(spec: str):
    return jobs.call(spec).id
