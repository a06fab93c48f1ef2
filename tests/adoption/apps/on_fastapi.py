from fastapi import FastAPI

from bgtasks import BackgroundMiddleware, background, current_job

app = FastAPI(title="shop")
app.add_middleware(BackgroundMiddleware)


@background
async def welcome(name: str) -> None:
    print(f"Welcome to {current_job().app.title}, {name}.")


@app.post("/signup")
async def signup(name: str) -> None:
    welcome(name)
    if name == "nobody":
        raise LookupError
