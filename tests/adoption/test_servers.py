"""Start, drain and replay under each real server."""

import pytest

from tests.support.servers import HOST

ADDRESS = ["--host", HOST, "--port", "{port}"]
BIND = ["--bind", f"{HOST}:{{port}}"]
GUNICORN = ["gunicorn", *BIND, "--worker-class", "uvicorn_worker.UvicornWorker"]
SERVERS = {
    "uvicorn": ["uvicorn", *ADDRESS],
    "hypercorn": ["hypercorn", *BIND],
    "granian": ["granian", *ADDRESS, "--interface", "asgi"],
    "gunicorn": GUNICORN,
}


def post(server, **params):
    response = server.client.post("/work", params=params, headers={"Connection": "close"})
    return response.raise_for_status().json()


@pytest.mark.parametrize("command", SERVERS.values(), ids=SERVERS)
def test_a_crash_is_replayed_and_a_shutdown_drains(processes, command):
    first = processes.start_server("-m", *command, "gated:app")
    post(first, name="interrupted", gate="open")
    first.wait_for("<started interrupted>")
    first.kill()

    (processes.folder / "open").touch()
    second = processes.start_server("-m", *command, "gated:app")
    second.wait_for("<finished interrupted>")
    post(second, name="last", gate="drain")
    second.wait_for("<started last>")
    second.stop()
    assert [line for line in second.output.splitlines() if line.startswith("<")] == [
        "<startup>",
        "<started interrupted>",
        "<finished interrupted>",
        "<started last>",
        "<finished last>",
        "<shutdown>",
    ]
    assert "Traceback" not in second.output


def test_preloaded_workers_are_distinct_and_run_each_job_once(processes):
    server = processes.start_server("-m", *GUNICORN, "--preload", "--workers", "4", "gated:app")
    server.wait_for("<startup>", 4)
    ids, pids = zip(*server.client.get("/workers").json(), strict=True)
    assert len(set(ids)) == len(set(pids) - {server.pid}) == 4
    assert len({post(server, name=number) for number in range(60)}) == 60
    server.wait_for("<finished", 60)
    server.stop()
    assert [server.output.count(f"<started {number}>") for number in range(60)] == [1] * 60
