"""What a fleet's page says about running, failed and cancelled tickets, and which of them its buttons take."""

import re

import pytest
from playwright.sync_api import expect

from pomelo.testing.script import tool
from tests.app.helpers import asked, button, figure, need, press
from tests.support import gate

pytestmark = pytest.mark.agent("fake")

NOISY_CHECK = r"for n in $(seq 600); do printf '\033[31mFAILED\033[0m case %s\n' $n; done; false"


def write(name, content):
    return tool("Write", file_path=name, content=content)


def panel_of(page, ticket):
    page.get_by_role("region", name="Tickets").get_by_role("link", name=ticket, exact=True).click()
    panel = page.get_by_role("region", name="Ticket", exact=True)
    expect(panel.get_by_role("heading", level=2)).to_have_text(ticket)
    expect(panel.get_by_text("Prompt")).to_be_visible()
    return panel


@pytest.mark.agent("claude")
def test_a_running_ticket_is_live_and_cancelled_is_not_failed(browser, project):
    steps = [gate(project.path / "go"), write("half.txt", "under way\n"), gate(project.path / "never")]
    tickets = [
        {"id": "lead", "prompt": "\n".join(steps), "allowed_tools": ["Bash"]},
        {"id": "follower", "prompt": "::say later", "after": ["lead"]},
        {"id": "idle", "prompt": "::say later"},
    ]
    batch = project.client.fleet.submit(tickets, concurrency=1).batch
    page = browser.open(project, "fleet", batch=batch)
    panel = panel_of(page, "lead")
    expect(panel).to_contain_text("No changes so far.")
    (project.path / "go").touch()
    expect(panel.get_by_role("region", name="Diff")).to_contain_text("+under way")
    expect(panel).to_contain_text(re.compile(r"· [1-9][\d,]* tokens"))

    project.client.fleet.cancel(batch, "idle")
    handle = project.client.fleet.status(batch)["lead"].handle
    project.client.takeover(handle)
    expect(panel.get_by_role("button")).to_have_text(["Release", "Cancel"])
    press(button(panel, "Release"))
    expect(panel.get_by_role("button")).to_have_text(["Cancel"])

    assert "lead" in asked(page, button(panel, "Cancel"), accept=True)
    expect(page.get_by_role("heading", level=1).locator(".badge")).to_have_text("cancelled")
    expect(figure(page, "Cancelled")).to_have_text("2 and 1 skipped")
    expect(figure(page, "Failed")).to_have_text("0")
    expect(panel_of(page, "follower").get_by_role("button")).to_have_count(0)
    assert "3 tickets" in asked(page, button(page, "Retry all 3"), accept=False)
    page.get_by_role("link", name="Fleets").click()
    expect(page.get_by_role("link", name=batch)).to_contain_text("0 of 3 done · 1 skipped · 2 cancelled")


def test_a_failed_or_conflicted_ticket_says_where_its_work_is_and_retry_takes_only_the_failed(browser, project):
    tickets = [
        {"id": "left", "prompt": write("same.txt", "left\n")},
        {"id": "right", "prompt": write("same.txt", "right\n")},
        {"id": "both", "prompt": "::say merged", "after": ["left", "right"], "attempts": 1},
        {"id": "noisy", "prompt": write("try.txt", "a try\n"), "check": NOISY_CHECK, "attempts": 1},
    ]
    fleet = project.client.fleet
    batch = fleet.submit(tickets).batch
    failed = fleet.wait(batch, "noisy", timeout=90)["noisy"]
    page = browser.open(project, "fleet", batch=batch)

    panel = panel_of(page, "noisy")
    expect(panel).to_contain_text(re.compile(f"{failed.commit[:12]}.* on no branch"))
    expect(panel.get_by_role("region", name="Fix").locator("pre")).to_have_text(failed.fix)
    check = panel.get_by_role("region", name="Check")
    expect(check.locator(".output .red")).to_have_text(["FAILED"] * 25)
    expect(check).to_contain_text("case 600")
    assert check.bounding_box()["height"] < 800
    check.get_by_text("575 more lines").click()
    expect(check).to_contain_text("case 300")
    assert "without the work" in asked(page, button(panel, "Retry"), accept=False)

    panel = panel_of(page, "both")
    expect(panel.get_by_role("region", name="Fix")).to_contain_text("merge")
    expect(panel.get_by_role("button")).to_have_text(["Cancel"])
    expect(panel.get_by_role("link", name="Session")).to_have_count(1)  # where its agent tried to merge

    assert "1 ticket" in asked(page, button(page, "Cancel batch"), accept=True)
    expect(button(page, "Retry all 2")).to_be_visible()
    asked(page, button(page, "Retry 1 failed"), accept=True)
    expect(page.get_by_role("region", name="Timeline").get_by_title(re.compile("^noisy"))).to_have_count(2)
    assert fleet.wait(batch, timeout=90)["both"].state == "cancelled"


@pytest.mark.agent("claude")
def test_tickets_that_one_command_frees_share_a_card(browser, pomelo_projects):
    project = pomelo_projects(trusted=False)
    tickets = [{"id": f"new-{number}", "prompt": write("new.txt", "new\n")} for number in range(3)]
    batch = project.client.fleet.submit(tickets, concurrency=3).batch
    page = browser.open(project)
    card = need(page, "3 tickets are blocked")
    expect(card.get_by_role("button")).to_have_text(["Trust", "Cancel all"])
    assert "3 tickets" in asked(page, button(card, "Cancel all"), accept=True)
    assert project.client.fleet.wait(batch, timeout=60).counts["cancelled"] == 3
    expect(card).to_have_count(0)
