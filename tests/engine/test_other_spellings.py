"""Forms that people reach for first, which mean the same as the documented ones."""

from contextvars import ContextVar

import pytest

from bgtasks import Conflict, Supervisor, background


async def test_a_task_stands_for_the_schedule_that_it_declares():
    @background(every="1h")
    async def hourly() -> str:
        return "ran"

    async with Supervisor("memory://") as supervisor:
        schedules = supervisor.schedules
        assert await (await schedules.trigger(hourly)).result() == "ran"
        for change, paused in ((schedules.pause, True), (schedules.resume, False)):
            await change(hourly)
            assert [schedule.paused for schedule in await schedules.list()] == [paused]
        with pytest.raises(Conflict, match="declared in code"):
            await schedules.remove(hourly)


async def test_one_context_variable_needs_no_list():
    tenant = ContextVar("tenant")

    @background
    async def whose() -> str:
        return tenant.get()

    async with Supervisor("memory://", context=tenant):
        tenant.set("acme")
        assert await whose().result() == "acme"
