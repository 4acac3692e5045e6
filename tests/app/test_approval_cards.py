"""An approval's card shows what the call would really do, and its buttons answer only the call that was seen."""

import json
import time

import pytest
from playwright.sync_api import expect

from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool
from tests.app.helpers import ASKING_POLICY, button, need, press
from tests.sessions.test_input_requests import FORM, start_with_forms, what_the_server_got
from tests.support import bash, calls, reach, session

FORTY_LINES = [f"line {number}" for number in range(40)]
CELLS = [
    {"cell_type": "code", "id": "load", "source": ["rows = load()\n", "check(rows)"], "metadata": {}, "outputs": []},
    {"cell_type": "markdown", "id": "note", "source": "# Notes", "metadata": {}},
]
FILES = {
    "long.txt": "\n".join(FORTY_LINES) + "\n",
    "calls.py": "\n".join(["safe()", *FORTY_LINES, "safe()"]) + "\n",
    "book.ipynb": json.dumps({"cells": CELLS, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}),
}


@pytest.fixture
def project(pomelo_projects):
    return pomelo_projects(FILES)


def changes(card):
    return card.locator(".diff > :is(.good, .bad)")


def test_a_card_shows_the_real_diff_of_each_tool_that_changes_a_file(browser, project):
    client, page = project.client, browser.open(project)
    handle = client.start("editing").session.handle
    card, folder = need(page, handle), project.folder("editing")

    def ask(name, file, **arguments):
        path = {"notebook_path" if name == "NotebookEdit" else "file_path": file}
        client.ask(handle, f"{tool('Read', file_path=file)}\n{tool(name, **path, **arguments)}")

    def answer(label):
        press(button(card, label))
        expect(card).to_have_count(0)
        reach(project, handle, "idle")

    ask("Write", "long.txt", content="only this\n")
    expect(changes(card)).to_have_text([*(f"- {line}" for line in FORTY_LINES), "+ only this"])
    expect(card).to_contain_text("Removes 40 lines and adds 1 line.")
    answer("Deny")

    ask("Edit", "calls.py", old_string="safe()", new_string="risky()", replace_all=True)
    expect(changes(card)).to_have_text(["- safe()", "+ risky()"] * 2)
    expect(card).to_contain_text("34 unchanged lines")
    answer("Allow once")
    assert (folder / "calls.py").read_text().count("risky()") == 2

    ask("NotebookEdit", "book.ipynb", cell_id="load", new_source="", edit_mode="delete")
    expect(changes(card)).to_have_text(["- [code cell load]", "- rows = load()", "- check(rows)"])
    answer("Allow once")
    assert [cell["id"] for cell in json.loads((folder / "book.ipynb").read_text())["cells"]] == ["note"]

    page.get_by_role("link", name=handle).click()
    first = page.get_by_role("article", name="Turn 1")
    first.locator("summary", has_text="Write (denied)").click()
    expect(first).to_contain_text("The whole file, in place of whatever it held")


def test_a_card_follows_links_says_what_it_cannot_show_and_notices_a_changed_file(browser, pomelo_projects):
    project = pomelo_projects({**ASKING_POLICY, "private/notes.txt": "precious\n"})
    client, page = project.client, browser.open(project)
    handle = client.start("linking").session.handle
    folder = project.folder("linking")
    (folder / "docs").symlink_to("private")
    (folder / "logo.png").write_bytes(b"\x89PNG\xff")
    names = ("docs/notes.txt", "logo.png", "new.txt")
    client.ask(handle, "\n".join(tool("Write", file_path=name, content="") for name in names))
    linked, binary, new = (need(page, handle).filter(has_text=name) for name in names)
    expect(linked).to_contain_text("That name leads to private/notes.txt")
    expect(changes(linked)).to_have_text(["- precious"])
    expect(binary).to_contain_text("cannot be shown: the file has 5 bytes that are not UTF-8 text")
    expect(new).to_contain_text("Creates the file")

    (folder / "new.txt").write_text("written meanwhile\n")
    press(button(new, "Allow once"))
    expect(page.get_by_role("alert")).to_contain_text("The file has changed, so nothing was allowed")
    expect(changes(new)).to_have_text(["- written meanwhile"])
    press(button(new, "Allow once"))
    expect(button(new, "Tell the agent")).to_be_visible()


@pytest.mark.agent("fake")
def test_nothing_in_a_command_is_out_of_sight_and_enter_in_the_reason_denies(browser, project):
    handle = project.client.start("hiding").session.handle
    command = "touch a" + " " * 500 + "b" + "\n" * 300 + "touch p\u0430th\u00a0c\u3164\U000e0041"
    project.client.ask(handle, bash(command))
    page = browser.open(project)
    card = need(page, handle)
    marks = ["500 blanks", "299 blank lines", r"\u0430", r"\xa0", r"\u3164", r"\u{e0041}"]
    expect(card.locator("mark")).to_have_text(marks)
    assert card.bounding_box()["height"] < 300

    card.get_by_role("textbox").fill("too odd")
    page.keyboard.press("Enter")
    reach(project, handle, "idle")
    assert "too odd" in calls(project.client.read(handle).turns[0])[0].result


@pytest.mark.agent("fake")
def test_a_click_that_was_aimed_at_a_card_that_has_gone_answers_nothing(browser, project):
    client, page = project.client, browser.open(project)
    first, second = (client.start(name).session.handle for name in ("queue-1", "queue-2"))
    for handle in (first, second):
        client.ask(handle, bash("touch allowed"))
    expect(button(need(page, second), "Allow once")).to_be_enabled()
    aimed = button(need(page, first), "Allow once").bounding_box()

    now = int(time.time())
    page.clock.set_fixed_time(now)  # or it could pass before the pause
    page.clock.pause_at(now)  # however slow the machine, the click comes at once
    client.deny(first)
    while need(page, first).count():
        page.clock.run_for(20)
    assert button(need(page, second), "Allow once").bounding_box() == aimed
    page.mouse.click(aimed["x"] + 5, aimed["y"] + 5)
    page.clock.resume()
    expect(page.get_by_role("alert")).to_contain_text("had only just moved there")
    assert session(project, second).state == "awaiting_input"

    press(button(need(page, second), "Allow once"))
    reach(project, second, "idle")
    assert (project.folder("queue-2") / "allowed").exists()


def test_an_mcp_servers_form_and_a_dialog_are_answered_on_their_cards(browser, project, tmp_path):
    page, handle = browser.open(project), start_with_forms(project)
    project.client.ask(handle, FORM)
    card = need(page, f"{handle} has a question from an MCP server")
    expect(card).to_contain_text("forms: Where to deploy?")
    card.get_by_label("eu", exact=True).check()
    card.get_by_role("group", name="How many replicas").get_by_role("textbox").fill("3")
    press(button(card, "Answer"))
    expect(card).to_have_count(0)
    assert what_the_server_got(project, handle) == {"action": "accept", "content": {"region": "eu", "replicas": 3}}

    handle = project.client.start("automatic", permission_mode="auto").session.handle
    project.client.ask(handle, bash(f"chmod 750 {tmp_path}"))
    card = need(page, f"{handle} waits at a dialog")
    press(button(card.filter(has_text="Auto mode can't check"), "Accept"))
    card.get_by_label("Yes", exact=True).check()
    press(button(card, "Answer"))
    eventually(lambda: tmp_path.stat().st_mode & 0o777 == 0o750)
