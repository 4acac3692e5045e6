"""The overview, and each thing that needs a person."""

import os
import signal

import pytest
from playwright.sync_api import expect

from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool
from tests.app.helpers import ASKING_POLICY, MARKUP, PHONE, button, fits, need, press, project_id, stayed_text
from tests.support import bash, calls, mcp, prompts, reach, session


def test_approvals_and_questions_arrive_live_and_each_button_does_what_it_says(browser, pomelo_projects):
    project = pomelo_projects({"app.py": "keep\nold line\n"})
    page, client = browser.open(project), project.client
    handle = client.start("inquiring").session.handle
    card, file = need(page, handle), project.folder("inquiring") / "app.py"
    expect(page.get_by_role("row", name=handle)).to_contain_text("idle")

    edit = tool("Edit", file_path=str(file), old_string="keep\nold line", new_string="keep\nnew line")
    client.ask(handle, f"{tool('Read', file_path=str(file))}\n{edit}")
    expect(card.locator(".diff > *")).to_have_text(["  keep", "- old line", "+ new line"])
    assert page.title().startswith("(")
    card.get_by_role("textbox").fill("not that file")
    client.start("bystander")  # an update must not wipe what is being typed
    expect(page.get_by_role("row", name="bystander/claude")).to_be_visible()
    press(button(card, "Deny"))
    reach(project, handle, "idle")
    expect(card).to_have_count(0)
    assert "not that file" in calls(client.read(handle).turns[0])[1].result
    assert file.read_text() == "keep\nold line\n"

    command = f'touch {"long" * 50} && echo "{MARKUP}" >> runs.txt'
    client.ask(handle, f"{bash(command)}\n{bash(command)}")
    expect(card.locator("pre")).to_have_text(command)
    assert stayed_text(page)
    press(button(card, "Always"))
    reach(project, handle, "idle")
    assert len((file.parent / "runs.txt").read_text().splitlines()) == 2

    options = [{"label": "Red", "description": "warm"}, {"label": "Blue", "description": "cold"}]
    asked = [{"question": f"{part}?", "header": part, "options": options, "multiSelect": False} for part in "AB"]
    client.ask(handle, tool("AskUserQuestion", questions=asked))
    card.get_by_role("group", name="A?").get_by_role("textbox").fill("Pink")  # the option replaces it
    card.get_by_role("group", name="A?").get_by_label("Blue").check()
    card.get_by_role("group", name="B?").get_by_label("Red").check()  # the own answer replaces it
    card.get_by_role("group", name="B?").get_by_role("textbox").fill("Green")
    page.keyboard.press("Enter")
    reach(project, handle, "idle")
    result = calls(client.read(handle).turns[0])[0].result
    assert '"A?"="Blue"' in result and '"B?"="Green"' in result

    page.get_by_role("main").press("/")
    page.keyboard.type("bystander")
    expect(page.get_by_role("row", name=handle)).to_have_count(0)
    expect(page.get_by_role("row", name="bystander/claude")).to_be_visible()
    client.stop(handle)
    page.get_by_role("searchbox").fill("inquiring stopped")
    expect(page.get_by_role("row", name=handle)).to_be_visible()


@pytest.mark.agent("fake")
def test_an_approval_names_its_project_and_hides_no_character(browser, pomelo_projects):
    project = pomelo_projects(ASKING_POLICY)
    handle = project.client.start("hidden").session.handle
    project.client.ask(handle, mcp("agent_send", role="nobody", text="a\u200f1 \u061c2 \u2060"))
    card = need(browser.open(project), handle)
    expect(card).to_contain_text(project_id(project))
    expect(card).to_contain_text(r"a\u200f1 \u061c2 \u2060")


def test_after_an_answer_to_a_policy_the_card_offers_to_tell_the_agent(browser, pomelo_projects):
    project = pomelo_projects(ASKING_POLICY)
    handle = project.client.start("held").session.handle
    project.client.ask(handle, bash("touch deployed"))
    page = browser.open(project, "", PHONE)
    expect(need(page, handle)).to_contain_text("it deploys")
    assert fits(page)
    press(button(need(page, handle), "Allow once"))
    project.model.on("was approved", bash("touch deployed"))
    press(button(need(page, handle), "Tell the agent"))
    expect(need(page, handle)).to_have_count(0)
    eventually((project.folder("held") / "deployed").exists)

    reach(project, handle, "idle")
    project.client.ask(handle, bash("touch again"))
    need(page, handle).get_by_role("textbox").fill("not today")
    page.keyboard.press("Enter")
    press(button(need(page, handle), "Tell the agent"))
    eventually(lambda: "was denied: not today" in prompts(project)[-1])
    assert not (project.folder("held") / "again").exists()


def test_a_folder_is_trusted_and_a_death_is_resumed_or_dismissed(browser, pomelo_projects):
    project, handle = pomelo_projects(trusted=False), "untrusted/claude"
    assert project.pom("agent", "start", "untrusted").returncode == 7
    page = browser.open(project)
    expect(need(page, handle)).to_contain_text(str(project.folder("untrusted")))
    press(button(need(page, handle), "Trust"))
    reach(project, handle, "idle")
    assert session(project, handle).lease == "orchestrator"

    os.kill(session(project, handle).pid, signal.SIGKILL)
    expect(need(page, handle)).to_contain_text("died: crashed")
    press(button(need(page, handle), "Resume"))
    reach(project, handle, "idle")
    expect(need(page, handle)).to_have_count(0)

    os.kill(session(project, handle).pid, signal.SIGKILL)
    press(button(need(page, handle), "Dismiss"))
    expect(need(page, handle)).to_have_count(0)
    page.reload()
    expect(page.get_by_role("row", name=handle)).to_contain_text("died: crashed")
    expect(need(page, handle)).to_have_count(0)
