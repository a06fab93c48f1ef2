from quart import Quart, current_app, request

from bgtasks import BackgroundMiddleware, Supervisor, background

app = Quart(__name__)
app.config["TITLE"] = "shop"
supervisor = Supervisor()
supervisor.wrap_attempts(lambda job: app.app_context())
app.asgi_app = BackgroundMiddleware(app.asgi_app, supervisor=supervisor)


@background
async def welcome(name: str) -> None:
    assert current_app.name == app.name
    greet(name)


@background
def greet(name: str) -> None:
    print(f"Welcome to {current_app.config['TITLE']}, {name}.")


@app.post("/signup")
async def signup():
    welcome(name := request.args["name"])
    if name == "nobody":
        raise LookupError
    return ""
