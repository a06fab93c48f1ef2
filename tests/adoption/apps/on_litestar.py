from litestar import Litestar, post
from litestar.datastructures import State
from litestar.params import FromQuery

from bgtasks import BackgroundMiddleware, background, current_job


@background
async def welcome(name: str) -> None:
    print(f"Welcome to {current_job().app.state.title}, {name}.")


@post("/signup")
async def signup(name: FromQuery[str]) -> None:
    welcome(name)
    if name == "nobody":
        raise LookupError


app = BackgroundMiddleware(Litestar([signup], state=State({"title": "shop"})))
