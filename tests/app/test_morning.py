"""The morning page: the report, a ticket's diff, and Land, Revise and Retry by pointer and by key."""

import re

import pytest
from playwright.sync_api import expect

from pomelo.testing.sandbox import eventually
from pomelo.testing.script import tool
from tests.app.helpers import MARKUP, PHONE, asked, button, figure, fits, press, region, stayed_text
from tests.support import bash

pytestmark = pytest.mark.agent("fake")

ODD_CHANGES = r"""
mv moved.txt 'new name.txt'; chmod +x run.sh; printf '\0\1' > logo.png; ln -s run.sh link; echo small > z.txt
printf 'a\r\nb\r\n' > dos.txt; printf 'if admin\342\200\256 p\320\260ss\n' > "$(printf 'a\nb\342\200\256.txt')"
seq 7000 > long.txt
"""


def write(name, content):
    return tool("Write", file_path=name, content=content)


def file_of(page, path):
    return region(page, "Diff").get_by_role("article", name=path, exact=True)


def revision_sent(project):
    """Waits until the model has got a revision, and returns what the person wrote."""
    prompt = eventually(lambda: [one.prompt for one in project.model.requests if "A person has" in one.prompt], 90)[0]
    return prompt.partition("asks for the following.\n\n")[2]


@pytest.mark.agent("claude")
def test_comments_on_lines_outlive_an_update_and_a_reload_and_reach_the_agent(browser, pomelo_projects):
    project = pomelo_projects({"calc.py": "import os\n\ndef add(a, b):\n    return 0\n"})
    edit = tool("Edit", file_path="calc.py", old_string="return 0", new_string="return a - b")
    project.model.on("^Write add", tool("Read", file_path="calc.py"), edit, f"::say I wrote add. {MARKUP}")
    project.model.on("A person has", write("more.txt", "more\n"), "::say I did as you asked.")
    fleet = project.client.fleet
    batch = fleet.submit([{"id": "add", "prompt": "Write add"}]).batch
    assert fleet.wait(batch, timeout=90)["add"].state == "done"
    page = browser.open(project, "morning", batch=batch, ticket="add")
    page.on("dialog", lambda dialog: pytest.fail(f"a key acted while it was typed: {dialog.message}"))
    expect(region(page, "Summary")).to_contain_text(f"I wrote add. {MARKUP}")
    assert stayed_text(page)

    button(page, "Comment on removed line 4").click()
    page.keyboard.type("just keep that null, ")
    fleet.land(batch, onto="night")
    expect(region(page, "Ticket")).to_contain_text("It has landed on night")
    page.keyboard.type("please")
    for key in ("Escape", "ArrowDown", "c"):
        page.keyboard.press(key)
    page.keyboard.type("That subtracts.")
    page.reload()
    comments = file_of(page, "calc.py").get_by_role("textbox")
    expect(comments.first).to_have_value("just keep that null, please")
    expect(comments.last).to_have_value("That subtracts.")
    expect(region(page, "Tickets")).to_contain_text("2 unsent")

    page.keyboard.type("rNearly there.")
    page.keyboard.press("Control+Enter")
    assert revision_sent(project).startswith(
        "Nearly there.\n\n"
        "calc.py, line 4 of the old version, which you removed:\n>     return 0\njust keep that null, please\n\n"
        "calc.py, line 4:\n>     return a - b\nThat subtracts."
    )
    expect(region(page, "Summary")).to_contain_text("I did as you asked.")
    expect(file_of(page, "more.txt")).to_contain_text("+more")
    expect(comments).to_have_count(0)
    assert fleet.wait(batch, timeout=90)["add"].revisions == 1


def test_a_comment_whose_line_has_changed_is_kept_and_says_so(browser, project):
    project.model.on("Reword it", write("a b.txt", "second\n"))
    fleet = project.client.fleet
    batch = fleet.submit([{"id": "words", "prompt": write("a b.txt", "fir\u200bst\n")}]).batch
    assert fleet.wait(batch, timeout=90).ok
    page = browser.open(project, "morning", batch=batch, ticket="words")
    button(page, "Comment on line 1").click()
    page.keyboard.type("Why first?")
    page.keyboard.press("Escape")

    fleet.revise("words", "Reword it")
    assert fleet.wait(batch, timeout=90).ok
    expect(file_of(page, "a b.txt")).to_contain_text("+second")
    expect(file_of(page, "a b.txt").get_by_role("textbox")).to_have_count(0)
    expect(region(page, "Revise").get_by_label("Your comment on line 1")).to_have_value("Why first?")
    project.model.reset()
    press(button(page, "Send to the agent"))
    quoted = '"a b.txt", line 1 (the diff has changed there since):\n> fir\\u200bst\nWhy first?'
    assert revision_sent(project).startswith(quoted)
    fleet.wait(batch, timeout=90)


def test_the_report_leads_to_tickets_that_keys_retry_and_land_through_a_queue_that_pauses(browser, project, tmp_path):
    mended, go, green = (tmp_path / name for name in ("mended", "go", "green"))
    tickets = [{"id": name, "prompt": write(f"{name}.txt", "new\n")} for name in ("flaky", "first", "second")]
    tickets[0] |= {"check": f"echo '<b>2 failed</b>'; test -e {mended}", "attempts": 1}
    fleet = project.client.fleet
    batch = fleet.submit(tickets).batch
    fleet.wait(batch, timeout=90)
    page = browser.open(project, "morning")
    ticket, queue = region(page, "Ticket"), region(page, "Landing")
    expect(figure(page, "Done, not landed")).to_have_text("2")
    expect(figure(page, "Cost")).to_have_text("unknown")
    expect(region(page, "Failed").get_by_role("link")).to_have_text(["flaky"])
    region(page, "Failed").get_by_text("Output and Fix").click()
    expect(region(page, "Failed")).to_contain_text("<b>2 failed</b>")
    expect(region(page, "Keys")).to_contain_text("Next, previous ticket")

    expect(queue.get_by_label("Land on")).to_have_value("main")
    queue.get_by_label("Check", exact=True).fill(f"until [ -e {go} ]; do sleep 0.05; done; test -e {green}")
    page.keyboard.press("Escape")
    page.keyboard.type("jjjk")
    expect(ticket.get_by_role("heading", level=2)).to_have_text("first")
    assert asked(page, "l", accept=True).startswith("Land first on main")
    expect(region(queue, "Being checked").get_by_role("link")).to_have_text(["first"])
    page.keyboard.press("j")
    expect(button(ticket, "Land")).to_have_attribute("aria-keyshortcuts", "l")
    assert asked(page, "l", accept=True).startswith("Land second on main")
    expect(region(queue, "Waiting").get_by_role("link")).to_have_text(["second"])

    go.touch()
    expect(queue).to_contain_text("Paused: main is red by itself")
    expect(region(page, "Waits for a person")).to_contain_text("main is red by itself")
    assert project.git("log", "--format=%s", "main") == "Start"
    button(queue, "Change").click()
    queue.get_by_label("Check", exact=True).fill("true")
    press(button(queue, "Try again now"))
    expect(region(queue, "Landed").get_by_role("link")).to_have_count(2)

    mended.touch()
    page.keyboard.type("kk")
    expect(button(ticket, "Retry")).to_be_visible()
    assert "without the work" in asked(page, "t", accept=True)
    assert "The check: true" in asked(page, button(queue, "Land all 1"), accept=True)
    expect(figure(page, "Landed")).to_have_text("3 of 3")
    expect(region(page, "Tickets").get_by_role("link")).to_contain_text(["flaky", "first", "second"])
    assert project.git("ls-tree", "--name-only", "main").split() == [
        "README.md",
        "first.txt",
        "flaky.txt",
        "second.txt",
    ]
    expect(region(queue, "Landed")).to_contain_text(fleet.wait(batch, timeout=90)["flaky"].landed[:8])


def test_a_retry_asks_to_raise_a_budget_in_dollars_that_is_spent(browser, pomelo_projects):
    project = pomelo_projects({"pom.yml": "prices:\n  fake: {input: 1, output: 0, cache_read: 0, cache_write: 0}\n"})
    project.model.usage["input_tokens"] = 3_000_000
    fleet = project.client.fleet
    batch = fleet.submit([{"id": "dear", "prompt": "::say no", "check": "false", "attempts": 1}], budget="$2").batch
    assert fleet.wait(batch, timeout=90)["dear"].state == "failed"
    page = browser.open(project, "morning", batch=batch, ticket="dear")
    expect(figure(page, "Cost")).to_have_text("$3.00 of $2.00")
    expect(region(page, "Ticket")).to_contain_text("cost $3.00")
    project.model.usage["input_tokens"] = 1_000_000
    assert asked(page, button(page, "Retry"), accept=True).endswith("will be raised to $6.00.")
    expect(figure(page, "Cost")).to_have_text("$4.00 of $6.00")
    fleet.wait(batch, timeout=90)


def test_a_diff_hides_nothing_and_keys_walk_its_files(browser, pomelo_projects):
    project = pomelo_projects({"moved.txt": "one\ntwo\n", "run.sh": "echo\n"})
    fleet = project.client.fleet
    batch = fleet.submit([{"id": "odd", "prompt": bash(ODD_CHANGES), "allowed_tools": ["Bash"]}]).batch
    assert fleet.wait(batch, timeout=90).ok
    page = browser.open(project, "morning", PHONE, batch=batch, ticket="odd")
    files = page.locator("article.file")
    expect(files).to_contain_text(
        [
            r"a\x0ab\u202e.txt",
            "These lines end in CRLF.",
            "It is a symbolic link.",
            "Git takes it for binary",
            "+7,000",
            "moved.txt → new name.txt",
            "It was a plain file, and is now an executable file.",
        ]
    )
    expect(files.first.locator(".line mark")).to_have_text([r"\u202e", r"\u0430"])
    assert fits(page)

    page.keyboard.type("nnnp")
    expect(files.nth(1)).to_be_focused()
    expect(files.last).to_contain_text("+small")
    long = page.locator('article[aria-label="long.txt"]')
    more = long.locator("footer button")
    expect(more).to_have_text(re.compile(r"Show more \(1,0\d\d lines left\)"))
    more.click()
    long.locator('[aria-label="Comment on line 7000"]').click()
    page.keyboard.type("The last one.")
    page.reload()
    expect(long.locator("textarea")).to_have_value("The last one.")
