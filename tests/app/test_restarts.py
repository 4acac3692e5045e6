"""The app and Flower while parts of the stack go away."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from pomelo.testing.sandbox import Sandbox, eventually
from tests.app.helpers import button, flower, flower_task, take_keys
from tests.support import gate, is_gone, kill, reply

PASSWORD = "the-redis-password"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """On a Redis with a password in a socket's URL, which Flower would show."""
    folder = tmp_path_factory.mktemp("r")
    options = ["--port", "0", "--unixsocket", "s", "--requirepass", PASSWORD, "--save", "", "--appendonly", "yes"]
    with subprocess.Popen(["redis-server", *options], cwd=folder, stdout=subprocess.DEVNULL) as redis:
        try:
            eventually((folder / "s").exists)
            with Sandbox({"POM_REDIS_URL": f"unix://:{PASSWORD}@{folder}/s"}) as sandbox:
                yield sandbox.project()
        finally:
            redis.terminate()


def test_a_page_says_that_it_is_disconnected_and_goes_on_after_a_restart(browser, project):
    page = browser.open(project)
    expect(page.get_by_text("No sessions yet")).to_be_visible()
    handle = project.client.start("work", allowed_tools=["Bash"]).session.handle
    page.get_by_role("link", name=handle).click()
    take_keys(page)

    supervisor = project.client.post("/v1/status", {})["supervisor_pid"]
    api = project.sandbox.pid("api")
    os.kill(supervisor, signal.SIGSTOP)  # so that the API stays away for long enough
    try:
        os.kill(api, signal.SIGKILL)
        expect(page.get_by_role("alert")).to_contain_text("Disconnected")
        expect(button(page, "Release")).to_be_disabled()
    finally:
        os.kill(supervisor, signal.SIGCONT)
    project.client.ask(handle, "::say while it was away", as_person=True)
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_role("article", name="Turn 1")).to_contain_text("while it was away")
    expect(page.locator(".terminal")).to_contain_text("while it was away")
    page.locator(".terminal").click()
    page.keyboard.type("keys work again")
    expect(page.locator(".terminal")).to_contain_text("keys work again")


def test_the_app_works_while_the_supervisor_is_gone_and_pom_app_brings_it_back(browser, project):
    page = browser.open(project)
    supervisor = project.client.post("/v1/status", {})["supervisor_pid"]
    os.kill(supervisor, signal.SIGKILL)
    eventually(lambda: is_gone(supervisor))
    page.reload()
    expect(page.get_by_role("region", name="Nodes")).to_be_visible()
    page.goto(reply(project.pom("app", "--json"))["url"])
    expect(page.get_by_role("link", name="Flower")).to_be_visible()


def test_flower_keeps_its_story_and_learns_what_happened_while_it_was_down(project):
    sandbox, client = project.sandbox, project.client
    handle = client.start("story", allowed_tools=["Bash"]).session.handle
    client.send(handle, gate(project.path / "open"))
    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(client.wait, handle, turn=1)
            flower_task(sandbox, "pomelo.wait", f"{handle} turn 1", "STARTED")
            os.kill(sandbox.pid("flower"), signal.SIGSTOP)
            client.create_workspace("unseen")
            kill(sandbox, "flower")
            flower_task(sandbox, "pomelo.wait", f"{handle} turn 1", "STARTED")
        finally:
            (project.path / "open").touch()
    assert flower_task(sandbox, "pomelo.send", handle, "SUCCESS")["result"] == f"handle={handle} turn=1"
    flower_task(sandbox, "pomelo.create_workspace", "unseen", "SUCCESS")
    flower_task(sandbox, "pomelo.wait", f"{handle} turn 1", "SUCCESS")


def test_flower_and_the_logs_hide_the_password_of_redis(project):
    sandbox = project.sandbox
    project.client.create_workspace("any")
    eventually(lambda: "prefetch_count" in flower(sandbox, "/api/workers?refresh=1")[1])
    for path in ("/api/workers", f"/worker/worker@{sandbox.home.node}", "/broker"):
        status, text = flower(sandbox, path)
        assert status == 200 and PASSWORD not in text, path
    logs = "".join(path.read_text() for path in sandbox.home.logs.iterdir())
    assert PASSWORD not in logs and sandbox.home.token not in logs


def test_a_new_token_signs_every_browser_out(browser, project):
    page = browser.open(project)
    assert project.pom("down").returncode == 0
    (project.sandbox.home.path / "token").unlink()
    assert page.url.startswith(reply(project.pom("up", "--json"))["api_url"])
    expect(page.get_by_role("heading", name="Sign in to Pomelo")).to_be_visible()
