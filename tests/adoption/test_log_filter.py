import logging

from bgtasks import JobLogFilter, background

logger = logging.getLogger("shop.orders")


def test_records_name_their_job(background_jobs, caplog, monkeypatch):
    monkeypatch.setattr(caplog.handler, "filters", [JobLogFilter()])
    formatter = logging.Formatter("%(task)s %(job_id)s %(message)s")
    monkeypatch.setattr(caplog.handler, "formatter", formatter)

    @background(name="on_loop")
    async def on_loop():
        logger.warning("one")

    @background(name="in_thread")
    def in_thread():
        logger.warning("two")

    first = on_loop()
    second = in_thread.using(after=[first])()
    background_jobs.drain()
    logger.warning("three")
    logger.warning("four", extra={"task": "mine"})
    assert caplog.text.splitlines() == [
        f"on_loop {first.id} one",
        f"in_thread {second.id} two",
        "- - three",
        "mine - four",
    ]
