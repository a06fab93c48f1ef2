"""A background route whose job runs in another process than its request."""

_SITE = """
    import sys
    import uvicorn
    from fastapi import FastAPI
    from pydantic import BaseModel
    from bgtasks import BackgroundMiddleware, Supervisor, background

    app = FastAPI()
    app.add_middleware(BackgroundMiddleware, supervisor=Supervisor(run_jobs=__name__ != "__main__"))

    class User(BaseModel):
        name: str
        team: str
        email: str

    @app.post("/users", response_model=list[User], response_model_include={0: {"name", "team"}})
    @background
    async def users():
        return [{"name": "ann", "team": "a", "email": "ann@example.com", "password": "pw"}]

    if __name__ == "__main__":
        uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]))
"""


def test_a_process_started_another_way_filters_the_result(local):
    local.write("shop.py", _SITE)
    script = local.start_server("shop.py", "{port}", env={"PYTHONHASHSEED": "1"})
    status_url = script.client.post("/users").headers["location"]
    script.kill()
    server = local.serve("shop:app", env={"PYTHONHASHSEED": "2"})
    local.finished_jobs()
    assert server.client.get(status_url).json()["result"] == [{"name": "ann", "team": "a"}]
