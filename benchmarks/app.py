"""The app in headless Chromium, with 1,000 sessions and 10,000 tickets.

The sessions are stored records with no agent behind them, but for one real Claude Code, whose events are timed.
The tickets are a real batch that runs one at a time, and whose first one never ends.

Usage: python benchmarks/app.py
"""

import shutil
import statistics
import uuid
from functools import partial

from measuring import ms, report
from playwright.sync_api import sync_playwright

from pomelo.core.records import Lease, Session
from pomelo.core.requests import Limits
from pomelo.sessions.machine import Machine
from pomelo.store.connection import Store
from pomelo.testing.sandbox import Sandbox
from pomelo.testing.script import tool

SESSIONS, TICKETS, LOADS, EVENTS = 1000, 10_000, 5, 40
# Resolves with the wall clock, after the first frame in which the element shows the text.
SHOWN = """([selector, text]) => new Promise((resolve, reject) => {
  setTimeout(() => reject(new Error(`${selector} never showed ${text}`)), 30000);
  const look = () => document.querySelector(selector)?.textContent.includes(text)
    && (observer.disconnect(), setTimeout(() => resolve(Date.now())));
  const observer = new MutationObserver(look);
  observer.observe(document, {subtree: true, childList: true, characterData: true});
  look();
})"""


def new_page(playwright):
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    return playwright.chromium.launch(executable_path=program).new_page()


def store_sessions(sandbox, project_id):
    store = Store(sandbox.home.redis_url)
    for number in range(SESSIONS - 2):
        place = {"project": project_id, "workspace": f"stored-{number}", "role": "claude", "node": sandbox.home.node}
        names = {"cli": "claude", "session_id": str(uuid.uuid4()), "history": str(uuid.uuid4())}
        machine = Machine(Session(**place, **names, epoch=1, limits=Limits(), lease=Lease(driver="orchestrator")))
        machine.launched(0)
        machine.note("Ready", "thinking" if number % 3 else "idle")
        store.commit(machine.take())


def watch_for(page, selector, text):
    page.evaluate(f"(wanted) => {{ window.shown = ({SHOWN})(wanted); }}", [selector, text])


def time_loads(page, name, address, selector, text):
    """From the request until the page's main content is drawn. Nothing is cached."""
    times = []
    for _ in range(LOADS):
        page.goto("about:blank")
        page.goto(address, wait_until="commit")
        times.append(page.evaluate(SHOWN, [selector, text]) - page.evaluate("performance.timeOrigin"))
    report(f"{name}: usable, median of {LOADS}", statistics.median(times), at_most=1000)
    report(f"{name}: usable, slowest", max(times), at_most=1000)


def report_events(name, times):
    report(f"{name}, median of {len(times)}", statistics.median(times), at_most=100)
    report(f"{name}, slowest", max(times), at_most=100)


def time_leases(page, client, name, selector, texts):
    """From the time that the host gave the event."""
    events, times = (event for event in client.watch("a-real") if event["event"] == "lease"), []
    for number in range(EVENTS):
        watch_for(page, selector, texts[number % 2])
        (client.takeover, client.release)[number % 2]("a-real/claude")
        times.append(page.evaluate("window.shown") - next(events)["t_ms"])
        page.wait_for_timeout(100)
    report_events(f"{name}: an event shows", times)


def time_cancels(page, client, batch):
    """From before the call that cancels a ticket, so the call is included."""
    times = []
    for number in range(1, EVENTS + 1):
        watch_for(page, ".filters", f"cancelled {number}")
        began = page.evaluate("Date.now()")
        client.post("/v1/fleet/cancel", {"batch": batch, "tickets": [f"t-{number}"], "limit": 0})
        times.append(page.evaluate("window.shown") - began)
        page.wait_for_timeout(100)
    report_events("fleet: a cancelled ticket shows", times)


def main(sandbox, page):
    client = sandbox.project().client
    project_id = client.start("a-real").session.project
    store_sessions(sandbox, project_id)
    tickets = [{"id": f"t-{n}", "title": f"Ticket number {n}", "prompt": f"Do part {n}"} for n in range(TICKETS)]
    tickets[0] |= {"prompt": tool("Bash", command="tail -f /dev/null"), "allowed_tools": ["Bash"]}
    batch = client.fleet.submit(tickets, concurrency=1).batch
    link = client.post("/v1/app/link", {})
    page.goto(f"{link['app']}/?code={link['code']}")
    page.get_by_text(f"of {SESSIONS:,} sessions").wait_for()

    time_loads(page, "overview", link["app"], "tbody", "stored-1")
    time_leases(page, client, "overview", "tbody tr", ("person", "orchestrator"))
    session = f"{link['app']}/#/session?project={project_id}&handle=a-real/claude"
    time_loads(page, "session", session, ".terminal", "Claude Code")
    time_leases(page, client, "session", ".console", ("You drive", "Watching"))
    time_loads(page, "fleet", f"{link['app']}/#/fleet?batch={batch}", "tbody", "Ticket number 40")
    time_cancels(page, client, batch)
    headers = {"Authorization": f"Bearer {sandbox.home.token}"}
    scrape = partial(page.request.get, f"{link['app']}/metrics", headers=headers)
    scrapes = [ms(scrape, lambda response: "pomelo_sessions{" in response.text()) for _ in range(LOADS)]
    report("/metrics, median", statistics.median(scrapes))


if __name__ == "__main__":
    with Sandbox() as scratch, sync_playwright() as playwright:
        main(scratch, new_page(playwright))
