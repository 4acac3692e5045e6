"""A scenario batch in the app, and as one file."""

import json

import pytest
from playwright.sync_api import expect

from pomelo.testing.sandbox import eventually
from tests.app.helpers import (
    MARKUP,
    PATIENT_TRIAGE,
    PHONE,
    asked,
    button,
    fits,
    flower_task,
    press,
    scrape,
    stayed_text,
)
from tests.release.test_manual import ROOT
from tests.scenarios.helpers import workbench

EVERY_OTHER = """if mkdir odd; then triage; else rmdir odd; fi; printf '<b>bold</b> \\033[31mred'"""
FAILED_RUNS = ("pomelo_scenario_runs_total", "fail")


@pytest.fixture(scope="module")
def batches(pomelo_sandbox):
    """One batch that passes, then one that passes every other run and is also written as report.html."""
    project = pomelo_sandbox.project()
    text = PATIENT_TRIAGE.replace("Sort the new report", f"Sort `{MARKUP}`")
    workbench(project.path, text=text)
    good = project.client.scenarios.run("s.md", runs=4)
    (project.path / "good.json").write_text(good.model_dump_json())
    counted = scrape(pomelo_sandbox)[FAILED_RUNS]
    workbench(project.path, EVERY_OTHER, text)
    options = ["--runs", "4", "-j", "1", "--html", "report.html", "--baseline", "good.json", "--json"]
    mixed = json.loads(project.pom("scenario", "run", "s.md", *options).stdout)
    return project, good.batch, mixed["batch"], scrape(pomelo_sandbox)[FAILED_RUNS] - counted


def shows_the_mixed_batch(page):
    grid, run = page.get_by_role("region", name="Scenarios"), page.get_by_role("region", name="Run", exact=True)
    expect(grid).to_contain_text(MARKUP)
    expect(grid.get_by_role("link")).to_have_text(["✓", "✕", "✓", "✕"])
    expect(grid).to_contain_text("15%–85%")
    grid.get_by_role("link", name="Run 2: fail").click()
    expect(run.get_by_role("listitem").first).to_contain_text("the labels of shop/till#1: none")
    expect(run).to_contain_text("Nothing changed.")
    grid.get_by_role("link", name="Run 3: pass").click()
    expect(run.get_by_role("region", name="State diff")).to_contain_text('label: "bug"')
    run.get_by_text("POST /repos/shop/till/issues/1/assignees").click()
    expect(run.get_by_role("region", name="Tape")).to_contain_text('"assignees": [')
    run.get_by_text("stdout").click()
    expect(run.locator(".output")).to_have_text("<b>bold</b> red")
    expect(run.locator(".output .red")).to_have_text("red")
    assert stayed_text(page)


def shows_the_drop(page):
    comparison = page.get_by_role("region", name="Comparison")
    expect(page.get_by_text("The pass rate fell from 100% to 50%")).to_be_visible()
    expect(comparison).to_contain_text("4/4 → 2/4 Issue #1 has the `bug` label applied")
    expect(comparison.get_by_role("row", name="All scenarios").get_by_role("cell")).to_contain_text(["", "100%", "50%"])


def test_the_app_shows_a_batch_and_compares_it_with_another(browser, batches):
    project, good, mixed, _ = batches
    page = browser.open(project, "scenario", batch=mixed)
    shows_the_mixed_batch(page)
    page.get_by_label("Compare with").select_option(good)
    shows_the_drop(page)
    page.get_by_role("link", name="Scenarios").click()
    expect(page.locator(f"a[href$='{mixed}'] .badge.plain")).to_have_text("finished")


def test_the_html_report_is_the_same_view_and_needs_nothing_else(browser, batches):
    project, *_ = batches
    page = browser.blank(offline=True, **PHONE)
    page.goto((project.path / "report.html").as_uri())
    shows_the_mixed_batch(page)
    shows_the_drop(page)
    assert fits(page)


def test_a_failed_run_is_a_failure_in_flower_and_in_the_metrics(batches):
    project, _, mixed, failed_runs = batches
    assert "status=fail" in flower_task(project.sandbox, "pomelo.scenario.run", f"{mixed} run 2", "FAILURE")["result"]
    flower_task(project.sandbox, "pomelo.scenario.run", f"{mixed} run 1", "SUCCESS")
    assert failed_runs == 2


def test_results_appear_while_a_batch_runs_and_it_can_be_cancelled(browser, project):
    workbench(project.path, "until rm go 2> /dev/null; do sleep 0.2; done; triage", PATIENT_TRIAGE)
    batch = project.client.scenarios.submit("s.md", runs=3, concurrency=1).batch
    page = browser.open(project, "scenario", batch=batch)
    expect(page.get_by_title("No result yet")).to_have_count(3)
    (project.path / "go").touch()
    expect(page.get_by_role("link", name="Run 1: pass")).to_be_visible()
    page.once("dialog", lambda dialog: dialog.accept())
    press(page.get_by_role("button", name="Cancel"))
    expect(page.get_by_role("heading", level=1)).to_contain_text("cancelled")


def test_the_older_batch_is_before_whichever_page_the_comparison_starts_from(browser, batches):
    project, good, mixed, _ = batches
    page = browser.open(project, "scenario", batch=good)
    page.get_by_label("Compare with").select_option(mixed)
    shows_the_drop(page)


def test_an_unfinished_batch_says_so_has_no_rate_and_can_be_resumed(browser, project):
    workbench(project.path, text=PATIENT_TRIAGE)
    scenarios = project.client.scenarios
    whole = scenarios.run("s.md", runs=2).batch
    workbench(project.path, "mkdir first || until [ -e go ]; do sleep 0.2; done; triage", PATIENT_TRIAGE)
    batch = scenarios.submit("s.md", runs=2, concurrency=1).batch
    eventually(lambda: scenarios.status(batch).passed, 60)
    scenarios.cancel(batch)

    page = browser.open(project, "scenario", batch=batch)
    main = page.get_by_role("main")
    expect(main).to_contain_text("is unfinished: it is cancelled, with no result for 1 of its 2 runs")
    expect(main).not_to_contain_text("100%")
    page.get_by_label("Compare with").select_option(whole)
    expect(main).to_contain_text("A drop cannot be ruled out until both batches have finished.")
    page.go_back()
    (project.path / "go").touch()
    assert "1 run" in asked(page, button(page, "Resume"), accept=True)
    expect(page.locator(".stats")).to_contain_text("100%")


def test_batches_name_their_agent_and_model_and_a_failed_slack_call_names_its_error(browser, project):
    url = "$POME_SLACK_REST_URL/chat.postMessage"
    post = f'curl -sH "Authorization: Bearer $POME_AUTH_TOKEN" -d channel=C0 -d text=hi "{url}"'
    workbench(project.path, post, (ROOT / "examples/scenarios/slack-handover.md").read_text())
    scripted = project.client.scenarios.run("s.md", runs=1).batch
    (project.path / "pome.json").unlink()
    project.model.on("handover", "::say I would rather not")
    hosted = project.client.scenarios.run("s.md", runs=1, agent="claude", model="haiku").batch

    page = browser.open(project, "scenarios")
    expect(page.get_by_role("link", name=hosted)).to_contain_text("haiku · claude")
    page.get_by_role("searchbox").fill("haiku")
    expect(page.get_by_role("link", name=scripted)).to_have_count(0)
    page.get_by_role("searchbox").fill("")
    page.get_by_role("link", name=scripted).filter(has_text="sh agent.sh").click()
    expect(page.locator(".heading")).to_contain_text("sh agent.sh")
    page.get_by_role("link", name="Run 1").click()
    expect(page.get_by_role("region", name="Tape").locator(".badge.bad")).to_have_text("channel_not_found")
