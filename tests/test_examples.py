"""Both examples under a real uvicorn, through kill -9."""

import io
import json
import re
from pathlib import Path

import httpx
import pytest
from PIL import Image

from tests.support.processes import Processes
from tests.support.servers import free_port

ROOT = Path(__file__).parent.parent
SHOP, IMAGES = "examples.fastapi_app.main:app", "examples.starlette_app.main:app"


@pytest.fixture
def processes(tmp_path):
    with Processes(ROOT, {"EXAMPLE_DATA": str(tmp_path)}) as processes:
        yield processes


def command(processes, *arguments):
    return processes.run("-m", "bgtasks", *arguments)


def events(client, id):
    with client.stream("GET", f"/reports/{id}/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        for line in filter(None, response.iter_lines()):
            yield json.loads(line.removeprefix("data: "))


def test_the_shop_survives_a_kill(processes, tmp_path):
    server = processes.serve(SHOP)
    report = server.client.post("/reports", params={"pages": 6})
    assert report.status_code == 202
    status_url = report.headers["location"]
    server.wait_until(lambda: server.client.get(status_url).json()["progress"])
    signup = server.client.post("/signup", json={"email": "ada@example.com"}).json()
    server.kill()

    server = processes.serve(SHOP)
    assert re.search(r"Replaying [12] interrupted", server.output)
    seen = list(events(server.client, report.json()["id"]))
    assert any(event["state"] == "running" and event["progress"] for event in seen)
    assert seen[-1]["state"] == "succeeded"
    assert seen[-1]["result"] == {"pages": 6, "total": 453_950}
    assert server.client.get(status_url).json()["result"] == seen[-1]["result"]
    for not_a_report in (signup["job"], "nope"):
        assert server.client.get(f"/reports/{not_a_report}/events").status_code == 404

    mail = tmp_path / "mail" / f"{signup['job']}.eml"
    server.wait_until(lambda: mail.exists() and "To: ada@example.com" in mail.read_text())
    sync = command(processes, "enqueue", "--app", SHOP, "sync_billing", "--wait")
    assert sync.returncode == 0, sync.output
    [export] = tmp_path.glob("billing-*.csv")
    assert export.read_text().endswith(",ada@example.com\n")


def test_the_demo_prints_what_works(processes, tmp_path):
    port = free_port()
    demo = processes.start("-m", "examples.fastapi_app", env={"PORT": str(port)})
    demo.wait_for(f"running on http://127.0.0.1:{port}")
    assert f"kill -9 {demo.pid}\n" in demo.output
    token = re.search(r"Token: +(\S+)", demo.output)[1]
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
        assert client.get("/bgtasks/", headers={"Authorization": f"Bearer {token}"}).is_success
        assert client.get("/", follow_redirects=True).is_success

    demo.kill()
    demo = processes.start("-m", "examples.fastapi_app", env={"PORT": str(port)})
    demo.wait_for(f"running on http://127.0.0.1:{port}")
    assert f"#token={token}\n" in demo.output

    sync = command(processes, "enqueue", "--app", SHOP, "sync_billing", "outage=true", "--wait")
    assert sync.returncode == 1
    demo.wait_until(
        lambda: any("service is down" in mail.read_text() for mail in tmp_path.glob("mail/*"))
    )


def test_an_upload_survives_a_kill(processes):
    photo = io.BytesIO()
    Image.new("RGB", (512, 256), "teal").save(photo, "JPEG")
    server = processes.serve(IMAGES)
    assert command(processes, "pause", "--app", IMAGES).returncode == 0
    assert server.client.post("/images").status_code == 422
    server.client.post("/images", files={"image": b"not an image"})
    upload = server.client.post("/images", files={"image": photo.getvalue()})
    assert upload.status_code == 202
    server.kill()

    server = processes.serve(IMAGES)
    assert command(processes, "resume", "--app", IMAGES).returncode == 0
    address = upload.json()["thumbnail"]
    server.wait_until(lambda: server.client.get(address).is_success)
    with Image.open(io.BytesIO(server.client.get(address).content)) as thumbnail:
        assert thumbnail.size == (128, 64)
    server.wait_until(lambda: server.client.get("/bgtasks/health").json()["dead"] == 1)
