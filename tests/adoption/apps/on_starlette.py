from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import Response
from starlette.routing import Route

from bgtasks import BackgroundMiddleware, background, current_job


@background
async def welcome(name: str) -> None:
    print(f"Welcome to {current_job().state.title}, {name}.")


async def signup(request):
    welcome(name := request.query_params["name"])
    if name == "nobody":
        raise LookupError
    return Response()


@asynccontextmanager
async def lifespan(app):
    yield {"title": "shop"}


app = Starlette(
    routes=[Route("/signup", signup, methods=["POST"])],
    middleware=[Middleware(BackgroundMiddleware)],
    lifespan=lifespan,
)
