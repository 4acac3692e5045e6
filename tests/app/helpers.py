"""A headless Chromium, and plain HTTP to the API and Flower."""

import json
import re
import shutil
import urllib.error
import urllib.request
from urllib.parse import urlencode

from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from pomelo.core import stack
from pomelo.testing.sandbox import eventually
from tests.scenarios.helpers import TRIAGE

PATIENCE_MS = 60_000
PHONE = {"viewport": {"width": 375, "height": 740}, "is_mobile": True, "has_touch": True}
MARKUP = "</script><img src=x onerror=document.title='ran'><script>document.title='ran'</script>"
ASKING_POLICY = {
    "pom.yml": "agents:\n  policy: ./policy.sh\n",
    "policy.sh": '#!/bin/sh\necho \'{"decision": "ask", "reason": "it deploys"}\'\n',
}
PATIENT_TRIAGE = re.sub(r"timeout: \d+", "timeout: 170", TRIAGE)  # a run may be held while a page is looked at
NOTE_CLICKS = "addEventListener('click', (event) => (window.lastClick = event), { capture: true })"
expect.set_options(timeout=PATIENCE_MS)


def find_chromium():
    """The headless shell is the same engine without the browser's own pages, and costs far less to start."""
    return shutil.which("chromium-headless-shell") or shutil.which("chromium")


class Browser:
    def __enter__(self):
        self._playwright = sync_playwright().start()
        self._chromium = self._playwright.chromium.launch(executable_path=find_chromium())
        self._problems = []
        return self

    def __exit__(self, *_):
        self._chromium.close()
        self._playwright.stop()

    def blank(self, **options):
        """A page with no cookies and no storage."""
        context = self._chromium.new_context(**{"viewport": {"width": 1360, "height": 850}, **options})
        context.set_default_timeout(PATIENCE_MS)
        context.add_init_script(NOTE_CLICKS)
        context.on("weberror", lambda error: self._problems.append(error.error.stack))
        context.on("console", lambda said: "Security Policy" in said.text and self._problems.append(said.text))
        return context.new_page()

    def open(self, project, name="", options=None, /, **params):
        """Signs in, and opens that page of the app."""
        link = project.client.post("/v1/app/link", {})
        page = self.blank(**(options or {}))
        page.goto(f"{link['app']}/?code={link['code']}#/{name}?{urlencode(params)}")
        expect(page.get_by_text("live", exact=True)).to_be_attached()
        return page

    def session(self, project, handle, **options):
        return self.open(project, "session", options, project=project_id(project), handle=handle)

    def close_pages(self):
        for context in self._chromium.contexts:
            context.close()
        problems, self._problems = self._problems, []
        return problems


def project_id(project):
    return project.client.call("/v1/ws/ls", {})["project"]


def button(where, name):
    return where.get_by_role("button", name=name, exact=True)


def region(where, name):
    return where.get_by_role("region", name=name, exact=True)


def figure(page, name):
    return page.locator(".stats > div", has=page.get_by_text(name, exact=True)).locator("dd")


def press(pressed):
    """Clicks or taps a button. The app ignores that if the button moved meanwhile, and a person then presses again."""
    page = pressed.page
    point = pressed.tap if page.viewport_size == PHONE["viewport"] else pressed.click

    def is_taken():
        point()
        return not page.evaluate("window.lastClick?.defaultPrevented")

    eventually(is_taken)


def take_keys(page):
    """Presses Take over, and waits until the page says that the terminal takes keys."""
    press(button(page, "Take over"))
    expect(page.get_by_text("Ctrl-] leaves the terminal")).to_be_visible()


def need(page, name):
    """The overview's card whose name holds `name`."""
    return page.get_by_role("region", name="Needs you").get_by_role("article", name=name)


def asked(page, pressed, accept):
    """Presses the button, answers the question that it asks first, and returns that question.

    In place of a button, it can be the name of a key.
    """
    questions = []

    def answer(dialog):
        questions.append(dialog.message)
        dialog.accept() if accept else dialog.dismiss()

    page.once("dialog", answer)
    page.keyboard.press(pressed) if isinstance(pressed, str) else press(pressed)
    (question,) = questions
    return question


def stayed_text(page):
    return page.locator("main img, main script:not([type])").count() == 0 and page.title() != "ran"


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def address(sandbox, name):
    return stack.status(sandbox.home)[f"{name}_url"]


def clear_leftovers(project):
    """Dismisses the deaths and cancels the fleets of earlier tests, which would change the cards and the counts."""
    project.client.post("/v1/status", {})
    url = address(project.sandbox, "api").replace("http", "ws") + "/v1/app/live"
    with connect(url, subprotocols=["pom", project.sandbox.home.token], proxy=None, max_size=None) as feed:
        shown = json.loads(feed.recv())
    unfinished = [fleet for fleet in shown["fleets"] if not fleet["finished"]]
    for batch in {one["batch"] for one in [*unfinished, *shown["blocked"]]}:
        project.client.post("/v1/fleet/cancel", {"batch": batch, "limit": 0})
    if shown["deaths"]:
        project.client.post("/v1/app/dismiss", {"keys": shown["deaths"]})


def fetch(url, secret=None, method="GET", **headers):
    """The status and the text."""
    headers |= {"Authorization": f"Bearer {secret}"} if secret else {}
    request = urllib.request.Request(url, b"" if method == "POST" else None, headers, method=method)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as refusal:
        with refusal:
            return refusal.status, refusal.read().decode()


def flower(sandbox, path, method="GET"):
    return fetch(address(sandbox, "flower") + path, sandbox.home.token, method)


def flower_task(sandbox, name, label, state):
    """Waits until Flower shows such a task."""

    def look():
        tasks = json.loads(flower(sandbox, f"/api/tasks?{urlencode({'taskname': name})}")[1]).values()
        return next((task for task in tasks if (task["args"], task["state"]) == (label, state)), None)

    return eventually(look, 60)


def scrape(sandbox):
    """Each sample's value, by its name and then its labels' values."""
    text = fetch(address(sandbox, "api") + "/metrics", sandbox.home.token)[1]
    families = text_string_to_metric_families(text)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
