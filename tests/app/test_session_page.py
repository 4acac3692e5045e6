"""What a session's page says about queued turns, endings and old turns, and what watching does to its terminal."""

import os
import signal

import pytest
from playwright.sync_api import expect

from pomelo.testing.sandbox import eventually
from tests.app.helpers import PHONE, asked, button, fits, need, press, project_id, take_keys
from tests.support import gate, reach, session

TURNS = 23  # more than the page shows at first


def columns(page):
    """The width of the terminal, as that page draws it."""
    add_up = "line => [...line.children].reduce((sum, run) => sum + parseInt(run.style.width), 0)"
    return page.locator(".terminal .line").first.evaluate(add_up)


@pytest.mark.agent("fake")
def test_queued_turns_are_shown_and_stop_warns_of_them(browser, project, handle):
    project.client.send(handle, gate(project.path / "never"))
    reach(project, handle, "tool_use")
    page = browser.session(project, handle)
    texts = ["write the tests", "then the docs", "then rest"]
    for text in texts:
        project.client.send(handle, text, queue=True, detach=True)
    queue = page.get_by_role("region", name="Queued turns")
    expect(queue.locator("summary")).to_have_text(texts)

    assert "3 queued turns will be dropped" in asked(page, button(page, "Stop"), accept=False)
    assert session(project, handle).alive
    asked(page, button(page, "Stop"), accept=True)
    expect(queue).to_have_count(0)
    expect(page.get_by_role("article", name="Turn 1").locator(".badge.plain")).to_have_text("stopped")


def test_a_crash_shows_its_signal_and_last_screen_until_the_workspace_is_deleted(browser, project):
    handle = project.client.start("crashing").session.handle
    project.client.ask(handle, "::say the last words")
    page, overview = browser.session(project, handle), browser.open(project)
    expect(page.locator(".terminal")).to_contain_text("the last words")
    os.kill(session(project, handle).pid, signal.SIGKILL)
    expect(page.get_by_role("region", name="Live terminal")).to_contain_text("SIGKILL")
    expect(page.get_by_role("region", name="Last screen")).to_contain_text("the last words")
    expect(need(overview, handle)).to_contain_text("SIGKILL")

    project.client.delete_workspace("crashing")
    expect(need(overview, handle)).to_have_count(0)
    expect(overview.get_by_role("row", name=handle)).to_have_count(0)
    expect(page.get_by_role("main")).to_contain_text("Its workspace has been deleted")
    overview.goto(f"{overview.url.partition('#')[0]}#/workspace?project={project_id(project)}&name=crashing")
    expect(overview.get_by_role("main")).to_contain_text("This workspace has been deleted")
    press(button(page, "Reopen"))
    expect(page.get_by_text("You drive this session")).to_be_visible()
    expect(page.get_by_role("textbox", name="Terminal")).to_be_focused()


@pytest.mark.agent("fake")
def test_an_old_turn_is_found_by_its_number_or_its_text(browser, project, handle):
    for number in range(1, TURNS + 1):
        project.client.ask(handle, "::say the needle" if number == 3 else "::say 2 straws")
    page = browser.session(project, handle)
    turns = page.get_by_role("region", name="Turns", exact=True)
    expect(turns.get_by_role("article").last.locator("time")).to_contain_text(":")
    turns.get_by_role("searchbox").fill("2")
    expect(turns.get_by_role("article").first).to_have_accessible_name("Turn 2")
    button(turns, "Next").click()
    expect(turns).to_contain_text("21–22 of 22")
    turns.get_by_role("searchbox").fill("NEEDLE")
    expect(turns.get_by_role("article")).to_contain_text(["the needle"])
    expect(turns.get_by_role("article")).to_have_count(1)


def test_watching_from_a_phone_changes_nothing_for_others(browser, project, handle):
    desktop = browser.session(project, handle)
    expect(desktop.locator(".terminal")).to_contain_text("Claude Code")
    unwatched = columns(desktop)
    take_keys(desktop)
    driven = eventually(lambda: columns(desktop) != unwatched and columns(desktop))

    phone = browser.session(project, handle, **PHONE)
    expect(phone.locator(".terminal")).to_contain_text("Claude Code")
    desktop.keyboard.type("still wide")
    expect(phone.locator(".terminal")).to_contain_text("still wide")
    assert columns(desktop) == columns(phone) == driven

    press(button(desktop, "Release"))
    eventually(lambda: columns(desktop) == columns(phone) == unwatched)
    phone.locator(".terminal").hover()
    phone.mouse.wheel(200, 0)
    eventually(lambda: phone.locator(".terminal").evaluate("terminal => terminal.scrollLeft"))
    assert fits(phone)


def test_the_first_keys_arrive_also_if_the_answer_to_a_takeover_is_late(browser, project, handle):
    page, held = browser.session(project, handle), []
    page.route("**/v1/agent/takeover", lambda route: held.append((route, route.fetch())))
    take_keys(page)
    page.keyboard.type("first, ")
    eventually(lambda: page.evaluate("true") and held)  # a route is handled only during a call to the page
    ((route, answer),) = held
    route.fulfill(response=answer)
    expect(page.get_by_role("textbox", name="Terminal")).to_be_focused()
    page.keyboard.type("second")
    expect(page.locator(".terminal")).to_contain_text("first, second")


def test_text_shows_while_it_is_composed_and_a_shell_command_has_no_tags(browser, project, handle):
    page = browser.session(project, handle)
    take_keys(page)
    page.keyboard.type("!")
    expect(page.locator(".terminal")).to_contain_text("shell mode")
    page.keyboard.type("echo ")
    keys, composing = page.get_by_role("textbox", name="Terminal"), {"selectionStart": 3, "selectionEnd": 3}
    page.context.new_cdp_session(page).send("Input.imeSetComposition", {"text": "にほん", **composing})
    expect(keys).to_have_value("にほん")
    expect(keys).not_to_have_css("color", "rgba(0, 0, 0, 0)")
    assert keys.evaluate("keys => keys.scrollWidth <= keys.clientWidth")
    page.keyboard.insert_text("日本")
    expect(page.locator(".terminal")).to_contain_text("echo 日本")
    page.keyboard.press("Enter")
    turn = page.get_by_role("article", name="Turn 1")
    expect(turn).to_contain_text("! echo 日本")
    expect(turn).not_to_contain_text("<bash-")


@pytest.mark.agent("fake")
def test_one_workspace_name_in_two_projects_is_told_apart(browser, pomelo_projects):
    projects = [pomelo_projects(), pomelo_projects()]
    for project in projects:
        project.client.create_workspace("namesake")
    workspaces = browser.open(projects[0]).get_by_role("region", name="Workspaces")
    expect(workspaces.get_by_role("link").first).to_be_visible()
    while (more := workspaces.get_by_role("button", name="Show more")).count():
        shown = workspaces.get_by_role("link").count()
        more.click()
        expect(workspaces.get_by_role("link")).not_to_have_count(shown)
    for project in projects:
        expect(workspaces.get_by_role("link", name=f"namesake {project_id(project)}")).to_be_visible()
