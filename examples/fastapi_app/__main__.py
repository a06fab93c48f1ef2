"""Serves the example on this machine only, and says what to try."""

import os
import secrets
import sys

import uvicorn

from examples.fastapi_app.main import DATA, app

TOUR = """
The bgtasks example is at {base}. In another terminal, try:

  1. Sign up. The mail is written after the response, or a second later if it needs a retry.
       curl {base}/signup -H 'Content-Type: application/json' -d '{{"email": "ada@example.com"}}'
       cat {data}/mail/*.eml

  2. Ask for a report that takes 20 seconds. You get 202 at once; watch it by its id.
       curl -X POST {base}/reports
       curl -N {base}/reports/ID/events

  3. While it runs, kill this server. Start it again, and the report goes on where it stopped.
       kill -9 {pid}
       make demo

  4. Run the daily billing sync now, with an outage: three attempts, then a mail to the staff.
       {python} -m bgtasks enqueue --app examples.fastapi_app.main:app \\
           sync_billing outage=true --wait

  Health:     {base}/bgtasks/health
  Dashboard:  {base}/bgtasks/#token={token}
  Token:      {token}
"""


def lasting_token() -> str:
    """The same after a restart, so that an open dashboard stays logged in through step 3."""
    file = DATA / "admin-token"
    file.touch(mode=0o600)
    if not file.read_text():
        file.write_text(secrets.token_urlsafe(16))
    return file.read_text()


port = int(os.environ.get("PORT") or 8000)
token = os.environ.get("BGTASKS_ADMIN_TOKEN") or lasting_token()
os.environ["BGTASKS_ADMIN_TOKEN"] = token
base = f"http://127.0.0.1:{port}"
print(
    TOUR.format(base=base, data=DATA, pid=os.getpid(), python=sys.executable, token=token),
    flush=True,
)
# An open event stream would otherwise hold up Ctrl+C until its report had finished.
uvicorn.run(app, host="127.0.0.1", port=port, timeout_graceful_shutdown=1)
