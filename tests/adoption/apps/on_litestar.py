from litestar import Litestar, post
from litestar.datastructures import State

from bgtasks import BackgroundMiddleware, background, current_job


@background
async def welcome(name: str) -> None:
    print(f"Welcome to {current_job().app.state.title}, {name}.")


@post("/signup")
async def signup(name: str) -> None:
    welcome(name)
    if name == "nobody":
        raise LookupError


app = BackgroundMiddleware(Litestar([signup], state=State({"title": "shop"})))
