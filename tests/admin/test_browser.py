"""The dashboard in headless Chromium, served by uvicorn."""

import asyncio
import socket
from contextlib import asynccontextmanager
from urllib.parse import quote

import pytest
import uvicorn
from playwright.async_api import async_playwright, expect
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount

from bgtasks.web.admin.standalone import standalone
from tests.admin.site import MARKUP, TOKEN, fails_once, site
from tests.support.servers import find_program

expect.set_options(timeout=30_000)


@asynccontextmanager
async def served(app):
    config = uvicorn.Config(app, lifespan="off", ws="none", log_config=None)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serving


@pytest.fixture
def console_errors():
    """The test fails if any is left in it."""
    errors = []
    yield errors
    assert errors == []


@pytest.fixture
async def page(console_errors):
    chromium = find_program("chromium", "chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        page = await browser.new_page()
        page.on("pageerror", console_errors.append)
        page.on("console", lambda line: line.type == "error" and console_errors.append(line.text))
        yield page
        await browser.close()


async def log_in(page, origin):
    await page.goto(f"{origin}/#token={quote(TOKEN)}")
    await expect(page.get_by_role("heading", name="Overview")).to_be_visible()


async def test_a_dead_job_is_found_read_and_retried_behind_a_root_path(supervisor, page):
    job = await fails_once()(MARKUP)
    await supervisor.wait_idle()
    await supervisor.pause()

    async with served(Starlette(routes=[Mount("/shop", site(supervisor))])) as origin:
        await page.goto(f"{origin}/shop/bgtasks")
        await page.get_by_label("Admin token").fill(TOKEN)
        await page.get_by_role("button", name="Log in").click()
        await page.get_by_role("link", name="Dead 1").click()
        await page.get_by_role("link", name="shop.charge").click()

        await expect(page.locator("#error")).to_contain_text(f"Declined: {MARKUP}")
        await expect(page.locator("#arguments")).to_contain_text("<script>document.title=1")
        await expect(page.locator("main img, main script")).to_have_count(0)
        await expect(page).to_have_title("shop.charge · bgtasks")

        await page.get_by_role("button", name="Retry").click()
        await expect(page.locator("main .badge")).to_have_text("queued")
        await page.locator("summary").click()
        await supervisor.resume()
        await expect(page.locator("main .badge")).to_have_text("succeeded")
        await expect(page.locator("#result")).to_contain_text("paid")
        await expect(page.locator("#error, #cancel")).to_have_count(0)
        await expect(page.locator("details .traceback")).to_be_visible()
        assert page.url == f"{origin}/shop/bgtasks/job/{job.id}"

        await page.set_viewport_size({"width": 360, "height": 700})
        for path in (f"/job/{job.id}", "/", "/jobs", "/schedules", "/workers"):
            await page.goto(f"{origin}/shop/bgtasks{path}")
            assert await page.evaluate("document.documentElement.scrollWidth") == 360, path


async def test_the_keyboard_is_enough(supervisor, page):
    job = await fails_once()("a")
    await supervisor.wait_idle()

    async def tab_to(target, key="Tab"):
        await expect(target).to_be_attached()
        for _ in range(30):
            await page.keyboard.press(key)
            if await target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"{key} never reaches {target}")

    async with served(site(supervisor)) as origin:
        await page.goto(f"{origin}/bgtasks/jobs?state=dead")
        await expect(page.get_by_label("Admin token")).to_be_focused()
        await page.keyboard.type(TOKEN + "\n")
        await page.wait_for_url("**/jobs?state=dead")
        await tab_to(page.get_by_role("link", name="Skip to content"))
        await page.keyboard.press("Enter")
        await tab_to(page.get_by_label("Select all"))
        await page.keyboard.press("Space")
        await tab_to(page.get_by_role("button", name="Retry selected"), "Shift+Tab")
        await page.keyboard.press("Enter")
        await expect(page.locator(".notice")).to_have_text("Retried 1 job.")

    assert await job.result() == "paid"


async def test_live_updates_wait_for_a_selection_or_a_field(supervisor, page):
    charge = fails_once()
    first = await charge("a")
    await supervisor.wait_idle()
    rows, pulse = page.locator("tbody tr"), page.locator("#pulse")
    await page.clock.install()

    async with served(standalone(supervisor, TOKEN)) as origin:
        await log_in(page, origin)
        assert "token" not in page.url
        await page.goto(f"{origin}/bgtasks/jobs?state=dead")
        await page.get_by_label(first.id).check()
        await page.get_by_role("link", name="shop.charge").focus()
        charge("b")
        await supervisor.wait_idle()

        await page.clock.run_for(10_000)
        await expect(pulse).to_have_text("Paused")
        await page.get_by_label(first.id).uncheck()
        await page.get_by_label("Tag").focus()
        await page.clock.run_for(10_000)
        await expect(pulse).to_have_text("Paused")
        await expect(rows).to_have_count(1)

        await page.get_by_role("link", name="shop.charge").focus()
        await expect(rows).to_have_count(2)
        await expect(page.get_by_role("link", name="Dead 2")).to_be_visible()
        await expect(page.locator(f"#job-{first.id} a")).to_be_focused()


async def test_a_form_on_another_origin_changes_nothing(supervisor, page, console_errors):
    async with served(standalone(supervisor, TOKEN)) as origin:
        await log_in(page, origin)
        # Another port is the same site to a cookie, so the browser does send the login.
        form = f'<form method=post action="{origin}/bgtasks/api/queues/mail/pause"><button>Go'
        async with served(HTMLResponse(form)) as other:
            await page.goto(other)
            async with page.expect_response("**/pause") as answer:
                await page.get_by_role("button").click()
            assert (await answer.value).status == 403
            await page.close()

    assert (await supervisor.health())["queues"] == {}
    console_errors.clear()
