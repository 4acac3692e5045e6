"""The page of one session, against the real Claude Code."""

import pytest
from playwright.sync_api import expect

from pomelo.testing.sandbox import eventually
from tests.app.helpers import MARKUP, PHONE, button, fits, press, stayed_text
from tests.support import bash, gate, prompts, reach, session


def test_a_person_watches_takes_over_types_a_turn_releases_and_approves(browser, project):
    handle = project.client.start("login").session.handle
    page = browser.session(project, handle)
    terminal, banner = page.locator(".terminal"), page.get_by_role("region", name="Live terminal").get_by_role("status")
    project.model.on("first", "::say the orchestrator's answer")
    project.client.ask(handle, "first")
    expect(terminal).to_contain_text("the orchestrator's answer")
    expect(page.get_by_role("article", name="Turn 1")).to_contain_text("the orchestrator's answer")
    expect(banner).to_contain_text("Watching - an orchestrator drives this session")

    def says_that_keys_are_dropped():  # only for a moment after each
        page.keyboard.type("dropped\n")
        return "Your keys are dropped" in banner.inner_text()

    terminal.click()
    eventually(says_that_keys_are_dropped)

    press(button(page, "Take over"))
    expect(banner).to_contain_text("You drive this session")
    expect(page.get_by_role("textbox", name="Terminal")).to_be_focused()
    page.keyboard.type("::say typed by handd")
    expect(terminal).to_contain_text("::say typed by handd")
    page.keyboard.press("Backspace")
    expect(terminal).to_contain_text("::say typed by hand ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("article", name="Turn 2")).to_contain_text("from human")
    assert project.client.wait(handle, turn=2).stop_reason == "end_turn"
    assert prompts(project) == ["first", "::say typed by hand"]

    page.keyboard.press("Control+]")
    expect(page.get_by_role("main")).to_be_focused()
    button(page, "Release").press("Enter")
    expect(banner).to_contain_text("Watching")
    assert project.client.ask(handle, bash("touch approved.txt")).wait.reached == "awaiting_input"
    press(button(page, "Allow once"))
    eventually((project.folder("login") / "approved.txt").exists)
    expect(button(page, "Allow once")).to_have_count(0)


def test_a_person_interrupts_stops_and_reopens_on_a_phone(browser, project, handle):
    project.client.send(handle, gate(project.path / "never"))
    reach(project, handle, "tool_use")
    page = browser.session(project, handle, **PHONE)
    press(button(page, "Interrupt"))
    expect(page.get_by_role("article", name="Turn 1")).to_contain_text("cancelled")
    expect(button(page, "Interrupt")).to_be_disabled()
    press(button(page, "Stop"))
    expect(page.get_by_text("This session has ended")).to_be_visible()
    press(button(page, "Reopen"))
    expect(page.get_by_text("You drive this session")).to_be_visible()
    reach(project, handle, "idle")
    expect(page.get_by_text("Ctrl-] leaves the terminal")).to_be_attached()
    page.locator(".terminal").tap()
    page.keyboard.insert_text("::say olá\n::note 日本語")
    expect(page.locator(".terminal")).to_contain_text("::note 日本語")
    press(button(page, "Enter"))
    expect(page.get_by_role("article", name="Turn 2")).to_be_attached()
    assert project.client.read(handle, turn=2).turns[0].prompt == "::say olá\n::note 日本語"
    assert session(project, handle).lease == "person"
    assert fits(page)


def test_names_prompts_and_output_stay_text_and_a_long_result_is_shown_whole(browser, project):
    name = "<img/src=x/onerror=document.title='ran'>&#%"
    project.write({"page.html": f"{MARKUP}\x1b[2J\u202e\n" + "filler\n" * 600 + "the last line"})
    handle = project.client.start(name, allowed_tools=["Bash"], permission_mode="acceptEdits").session.handle
    project.client.ask(handle, f"{MARKUP}\n{bash(f'cat {project.path}/page.html')}\n::say {MARKUP}")
    page = browser.open(project)
    page.get_by_role("link", name=handle).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(handle)
    expect(page.locator(".terminal")).to_contain_text("<img src=x")
    page.locator("summary", has_text="Bash").click()
    turn = page.get_by_role("article", name="Turn 1")
    expect(turn).to_contain_text(f"{MARKUP}\\x1b[2J\\u202e")
    expect(turn).to_contain_text("the last line")
    assert stayed_text(page)


def test_a_long_name_fits_on_a_phone(browser, project):
    handle = project.client.start("w" * 60).session.handle
    page = browser.session(project, handle, **PHONE)
    expect(page.get_by_role("heading", level=1)).to_contain_text(handle)
    assert fits(page)


@pytest.mark.agent("fake")
def test_a_session_that_does_not_exist_is_named(browser, project):
    expect(browser.session(project, "nowhere/claude").get_by_role("main")).to_contain_text("no session nowhere/claude")
