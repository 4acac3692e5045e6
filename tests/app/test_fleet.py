"""A fleet batch in the app and in Flower."""

import re

import pytest
from playwright.sync_api import expect

from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool
from tests.app.helpers import MARKUP, PHONE, button, fits, flower, flower_task, press, scrape, stayed_text
from tests.support import bash, gate

pytestmark = pytest.mark.agent("fake")


@pytest.mark.agent("claude")
def test_a_batch_shows_its_tickets_live_and_a_person_approves_and_retries(browser, project, tmp_path):
    sandbox, mended = project.sandbox, tmp_path / "mended"
    project.client.post("/v1/status", {})
    before = scrape(sandbox)
    tickets = [
        {"id": "page", "title": MARKUP, "prompt": tool("Write", file_path="page.html", content=f"{MARKUP}\n")},
        {"id": "flaky", "prompt": "::say done", "check": f"echo '<b>2 failed</b>'; test -e {mended}", "attempts": 1},
        {"id": "asking", "prompt": bash("git gc")},
    ]
    batch = project.client.fleet.submit(tickets, budget=1_000_000, allow_empty=True).batch
    page = browser.open(project, "fleet", batch=batch)
    listed, panel = page.get_by_role("region", name="Tickets"), page.get_by_role("region", name="Ticket", exact=True)
    for name, state in {"page": "done", "flaky": "failed", "asking": "blocked"}.items():
        expect(listed.get_by_role("row", name=re.compile(f"^{name}")).locator(".badge")).to_have_text(state)
    timeline = page.get_by_role("region", name="Timeline")
    expect(timeline).to_contain_text(sandbox.home.node)
    expect(timeline.get_by_role("link")).to_have_count(3)
    expect(page.get_by_role("main")).to_contain_text("<1% of 1M")

    timeline.get_by_role("link", name="page").click()
    expect(panel.get_by_role("region", name="Diff")).to_contain_text(f"+{MARKUP}")
    assert stayed_text(page)

    listed.get_by_role("link", name="asking").click()
    press(button(panel, "Allow once"))
    expect(panel.locator("header .badge")).to_have_text("done")

    listed.get_by_role("link", name="flaky").click()
    expect(panel.get_by_role("region", name="Check").locator("pre").last).to_have_text("<b>2 failed</b>")
    assert flower_task(sandbox, "pomelo.ticket", f"{batch} flaky", "FAILURE")["result"] == "state=failed"
    mended.touch()
    press(button(panel, "Retry"))
    expect(page.get_by_role("heading", level=1)).to_contain_text("done")
    assert project.client.fleet.wait(batch, timeout=90).ok
    after = scrape(sandbox)
    gained = [after["pomelo_tickets_total", end] - before["pomelo_tickets_total", end] for end in ("done", "failed")]
    assert gained == [3, 1]


def test_a_ticket_is_cancelled_by_revoking_its_task_and_a_batch_by_its_button(browser, project):
    held = {"prompt": gate(project.path / "never"), "allowed_tools": ["Bash"]}
    fleet = project.client.fleet
    batch = fleet.submit([{"id": name, **held} for name in ("first", "second", "third")], concurrency=1).batch
    eventually(lambda: any(session.running for session in project.client.ls(all_workspaces=True).sessions))
    parked = flower_task(project.sandbox, "pomelo.ticket", f"{batch} first", "STARTED")
    for task in (flower_task(project.sandbox, "pomelo.fleet_dispatch", "", "STARTED"), parked):
        assert flower(project.sandbox, f"/api/task/revoke/{task['uuid']}?terminate=true", "POST")[0] == 200
    first = fleet.wait(batch, "first", timeout=90)["first"]
    assert first.state == "cancelled"
    assert not any(session.alive for session in project.client.ls(first.workspace).sessions)

    page = browser.open(project, "task", PHONE, name="pomelo.ticket", label=parked["args"])
    expect(page.get_by_role("region", name="Ticket", exact=True)).to_contain_text("cancelled")
    assert fits(page)
    page.once("dialog", lambda dialog: dialog.accept())
    press(button(page, "Cancel batch"))
    assert fleet.wait(batch, timeout=90).counts["cancelled"] == 3


@pytest.mark.agent("claude")
def test_a_blocked_ticket_is_on_the_overview_and_trust_frees_it(browser, pomelo_projects):
    project = pomelo_projects(trusted=False)
    batch = project.client.fleet.submit([{"id": "newcomer", "prompt": "::say hello", "allow_empty": True}]).batch
    page = browser.open(project)
    card = page.get_by_role("article", name="newcomer is blocked")
    expect(card).to_contain_text("--trust")
    press(button(card, "Trust"))
    assert project.client.fleet.wait(batch, timeout=90).ok
    expect(card).to_have_count(0)
    expect(page.get_by_role("region", name="Fleets").get_by_role("link", name=batch)).to_contain_text("1 of 1 done")
