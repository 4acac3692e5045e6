"""The app with many tickets, batches and dead sessions. Its stack is its own, since these tests kill and collect."""

import pytest
from playwright.sync_api import expect

from pomelo.testing.sandbox import eventually
from tests.agents import fake_stack
from tests.app.helpers import PATIENT_TRIAGE, asked, button, need, press
from tests.scenarios.helpers import workbench
from tests.support import kill, session


@pytest.fixture(scope="module")
def project():
    with fake_stack.sandbox() as sandbox:
        sandbox.env["POM_FLOWER_PORT"] = "off"
        yield sandbox.project()


@pytest.fixture
def drained(project):
    """No ticket starts."""
    project.client.post("/v1/node/drain", {})
    yield
    project.client.post("/v1/node/drain", {"undo": True})


def test_sessions_that_died_together_are_resumed_or_dismissed_together(browser, project):
    handles = [project.client.start(f"work-{number}").session.handle for number in range(3)]
    page = browser.open(project)
    card = need(page, "3 sessions died")

    kill(project.sandbox, "host")
    expect(card.get_by_role("link")).to_have_count(3)
    expect(page.get_by_role("article")).to_have_count(1)
    assert "3 agents" in asked(page, button(card, "Resume all"), accept=True)
    eventually(lambda: all(session(project, handle).state == "idle" for handle in handles), timeout=60)
    expect(page.get_by_role("article")).to_have_count(0)

    kill(project.sandbox, "host")
    press(button(card, "Dismiss all"))
    expect(page.get_by_role("article")).to_have_count(0)
    page.reload()
    expect(page.get_by_role("row", name="died")).to_have_count(3)
    expect(page.get_by_role("article")).to_have_count(0)


def test_a_scenario_batch_that_a_restart_paused_gives_the_command_that_resumes_it(browser, project):
    workbench(project.path, "touch began; until [ -e go ]; do sleep 0.2; done; triage", PATIENT_TRIAGE)
    batch = project.client.scenarios.submit("s.md", runs=1, env=["PIN=1"]).batch
    eventually((project.path / "began").exists, 60)
    assert project.pom("down").returncode == 0
    assert project.client.scenarios.wait(batch).state == "paused"
    page = browser.open(project, "scenario", batch=batch)
    expect(page.get_by_role("main")).to_contain_text("is unfinished: it is paused")
    expect(page.get_by_role("main")).to_contain_text(f"pom scenario run --resume {batch}")


def test_tickets_and_batches_are_searched_and_paged_and_a_deleted_batch_goes(browser, project, drained):
    fleet = project.client.fleet
    large = fleet.submit([{"id": f"APP-{number}", "prompt": "wait"} for number in range(200, 0, -1)]).batch
    fleet.cancel(large)
    for number in range(30):
        newest = fleet.submit([{"id": f"small-{number}", "prompt": "wait"}]).batch
        fleet.cancel(newest)

    page = browser.open(project, "fleets")
    button(page, "Next").click()
    expect(page.get_by_role("main").get_by_role("link")).to_contain_text([large])
    page.get_by_role("searchbox").fill(newest)
    expect(page.get_by_role("main").get_by_role("link")).to_contain_text([newest])
    page.get_by_role("searchbox").fill(large)
    page.get_by_role("link", name=large).click()

    listed = page.get_by_role("region", name="Tickets")
    listed.get_by_role("searchbox").fill("app-1")
    expect(listed.get_by_role("link").first).to_have_text("APP-1")
    button(listed, "cancelled 200").click()
    button(listed, "Last").click()
    expect(listed).to_contain_text("101–111 of 111")
    listed.get_by_role("link", name="APP-10", exact=True).click()
    page.get_by_role("link", name="Overview").click()
    page.go_back()
    expect(listed.get_by_role("searchbox")).to_have_value("app-1")
    expect(button(listed, "cancelled 200")).to_have_attribute("aria-pressed", "true")
    expect(listed).to_contain_text("101–111 of 111")

    recent = browser.open(project, "fleet", batch=newest)
    expect(recent.get_by_role("heading", level=1)).to_contain_text("cancelled")
    assert project.pom("gc", "--older-than", "0s").returncode == 0
    for each in (page, recent):
        expect(each.get_by_role("main")).to_have_text("This batch has been deleted")
