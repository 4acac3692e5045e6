"""Who gets in: the token, sign-in links, passes and origins."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from pomelo.core import browser_tokens
from pomelo.testing.sandbox import eventually
from tests.app.helpers import address, button, fetch
from tests.support import reply

pytestmark = pytest.mark.agent("fake")

SOCKETS = ("/v1/attach", "/v1/app/live", "/v1/app/screen")


@pytest.fixture
def api(project):
    project.client.post("/v1/status", {})
    return address(project.sandbox, "api")


def test_without_the_secret_every_route_but_healthz_refuses(project, api):
    described = json.loads(fetch(f"{api}/openapi.json", project.sandbox.home.token)[1])["paths"]
    own = ["/", "/?code=", "/?code=1.2.3", "/app/main.js", "/openapi.json", "/v1/app/link", "/v1/app/sign-in"]
    for path in {*described, *own} - {"/healthz"}:
        for secret in (None, "wrong", "9999999999.a.b"):
            assert [fetch(api + path, secret, method)[0] for method in ("GET", "POST")] == [401, 401], path
    assert fetch(f"{api}/mcp", method="POST")[0] == 401
    assert fetch(f"{api}/healthz")[0] == 200
    for path in SOCKETS:
        with pytest.raises(InvalidStatus):
            connect(api.replace("http", "ws") + path, subprotocols=["pom", "wrong"], proxy=None)
    for path in ("/", "/tasks", "/api/tasks", "/metrics", "/static/js/flower.js", "/sign-in?code=1.2.3"):
        assert fetch(address(project.sandbox, "flower") + path, "wrong")[0] == 401, path


def test_another_origin_cannot_post_or_open_a_socket_even_with_a_pass(project, api):
    held = browser_tokens.issue(project.sandbox.home, "app")
    assert fetch(f"{api}/v1/status", held, "POST", Origin=api)[0] == 200
    for origin in ("http://127.0.0.1:1", "null"):
        assert fetch(f"{api}/v1/status", held, "POST", Origin=origin)[0] == 401
        revoke = address(project.sandbox, "flower") + "/api/task/revoke/none"
        assert fetch(revoke, project.sandbox.home.token, "POST", Origin=origin)[0] == 403
        for path in SOCKETS:
            with pytest.raises(InvalidStatus):
                connect(api.replace("http", "ws") + path, origin=origin, subprotocols=["pom", held], proxy=None)


def test_a_pass_opens_only_what_it_is_for_and_only_for_a_time(project, api, monkeypatch):
    home = project.sandbox.home
    for kind in ("link", "files", "flower"):
        assert fetch(f"{api}/v1/status", browser_tokens.issue(home, kind), "POST")[0] == 401
    monkeypatch.setitem(browser_tokens.LIFETIMES_S, "app", -1)
    assert fetch(f"{api}/v1/status", browser_tokens.issue(home, "app"), "POST")[0] == 401


def test_pom_app_opens_a_link_that_signs_in_once_and_holds_no_token(browser, project, api, tmp_path):
    opener, opened = tmp_path / "opener", tmp_path / "opened"
    opener.write_text(f'#!/bin/sh\nprintf %s "$1" > {opened}\n')
    opener.chmod(0o755)
    assert project.pom("app", env={"BROWSER": str(opener)}).returncode == 0
    link = eventually(lambda: opened.exists() and opened.read_text())
    assert project.sandbox.home.token not in link
    assert fetch(link)[0] == 200  # as a link preview does

    page, foreign = browser.blank(), []
    page.on("request", lambda request: request.url.startswith((api, "data:")) or foreign.append(request.url))
    page.goto(link)
    expect(page.get_by_role("region", name="Nodes")).to_contain_text(project.sandbox.home.node)
    assert (page.url, foreign) == (f"{api}/", [])
    page.context.clear_cookies()
    page.reload()
    expect(page.get_by_role("region", name="Nodes")).to_be_visible()

    second = browser.blank()
    second.goto(link)
    expect(second.get_by_role("alert")).to_contain_text("already used")


def test_a_browser_without_a_valid_pass_is_asked_for_the_token(browser, project, api):
    page = browser.open(project)
    page.evaluate("localStorage.setItem('pass', 'expired')")
    page.reload()
    page.get_by_label("Token", exact=True).fill("wrong")
    button(page, "Sign in").click()
    expect(page.get_by_role("alert")).to_have_text("That is not the token.")
    page.get_by_label("Token", exact=True).fill(project.sandbox.home.token)
    button(page, "Sign in").click()
    expect(page.get_by_role("region", name="Nodes")).to_be_visible()
    assert project.sandbox.home.token not in page.evaluate("JSON.stringify(localStorage)")


def test_what_another_port_gets_from_the_browser_opens_no_data(browser, project, api):
    received = {}

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            received.update(self.headers)
            self.send_error(404)

        def log_message(self, *_):
            pass

    page = browser.open(project)
    page.goto(f"{api}/#/flower")
    expect(page).to_have_url(re.compile("/tasks"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()
    assert "Authorization" not in received
    cookie = received["Cookie"]
    assert fetch(f"{api}/app/main.js", Cookie=cookie)[0] == 200
    for value in re.findall(r"=([^;]+)", cookie):
        for url in (f"{api}/v1/status", f"{api}/v1/app/sign-in", address(project.sandbox, "flower") + "/tasks"):
            assert fetch(url, value, "POST", Cookie=cookie)[0] == 401


def test_pom_app_names_a_session_or_says_that_there_is_none(project, handle):
    assert reply(project.pom("app", handle, "--json"))["url"].endswith("&handle=work%2Fclaude")
    assert "no session work/nobody" in project.pom("app", "work/nobody").stderr


def test_pom_app_signs_in_to_a_remote_api(browser, project, api):
    remote = {"POM_URL": api.replace("127.0.0.1", "localhost"), "POM_TOKEN": project.sandbox.home.token}
    page = browser.blank()
    page.goto(reply(project.pom("app", "--json", env=remote))["url"])
    expect(page.get_by_role("region", name="Nodes")).to_be_visible()
    assert page.url == f"{remote['POM_URL']}/"
