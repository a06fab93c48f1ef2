"""An upload that is answered at once, and turned into a thumbnail afterwards."""

import logging
import os
import shutil
from pathlib import Path
from typing import BinaryIO
from uuid import UUID, uuid4

from PIL import Image, ImageOps, UnidentifiedImageError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from bgtasks import Abort, BackgroundMiddleware, Supervisor, background

logging.basicConfig(format="%(levelname)-9s %(name)s: %(message)s")
logging.getLogger("bgtasks").setLevel(logging.INFO)

DATA = Path(os.environ.get("EXAMPLE_DATA") or Path(__file__).parent / "data")
UPLOADS, THUMBNAILS = DATA / "uploads", DATA / "thumbnails"
UPLOADS.mkdir(parents=True, exist_ok=True)
THUMBNAILS.mkdir(exist_ok=True)


@background(concurrency=4)
def make_thumbnail(upload: UUID) -> None:
    """A `def` task runs in a thread of the supervisor's own, so the site stays responsive."""
    try:
        with Image.open(UPLOADS / str(upload)) as image:
            thumbnail = ImageOps.exif_transpose(image).convert("RGBA")
    except (UnidentifiedImageError, Image.DecompressionBombError) as error:
        raise Abort("The upload is not a usable image.") from error  # A retry would not help.
    thumbnail.thumbnail((128, 128))
    # It appears whole or not at all, even if the process is killed here.
    draft = UPLOADS / f"{upload}.draft"
    thumbnail.save(draft, "PNG")
    draft.replace(THUMBNAILS / f"{upload}.png")


def save(file: BinaryIO) -> UUID:
    upload = uuid4()
    with (UPLOADS / str(upload)).open("wb") as saved:
        shutil.copyfileobj(file, saved)
    return upload


async def upload_image(request: Request) -> JSONResponse:
    async with request.form() as form:
        if not isinstance(image := form.get("image"), UploadFile):
            return JSONResponse({"detail": "Send a file in the form field 'image'."}, 422)
        # An upload ends with its request, so the job gets the name of a saved copy.
        upload = await run_in_threadpool(save, image.file)
    job = make_thumbnail(upload)
    return JSONResponse({"job": job.id, "thumbnail": f"/thumbnails/{upload}.png"}, 202)


supervisor = Supervisor(os.environ.get("BGTASKS_URL") or f"sqlite:///{DATA / 'jobs.db'}")
app = Starlette(
    routes=[
        Route("/images", upload_image, methods=["POST"]),
        Mount("/thumbnails", StaticFiles(directory=THUMBNAILS)),
    ],
    middleware=[Middleware(BackgroundMiddleware, supervisor=supervisor)],
)
