"""The form for a new ticket, and the variables that such a ticket gets."""

import pytest
from playwright.sync_api import expect

from pomelo.client.client import Client
from pomelo.core.errors import Invalid
from pomelo.testing.script import tool
from tests.app.helpers import button, press, project_id, region

pytestmark = pytest.mark.agent("fake")


def submit_from_a_shell(project, **variables):
    sandbox = project.sandbox
    with Client(project.path, home=sandbox.home.path, env=sandbox.env | variables) as client:
        batch = client.fleet.submit([{"id": "earlier", "prompt": "::say ok", "allow_empty": True}]).batch
        assert client.fleet.wait(batch, timeout=90).ok
    return batch


def test_a_ticket_from_the_form_runs_with_the_last_batchs_variables_and_lands(browser, project):
    project.client.post("/v1/status", {})  # the stack starts without the shell's variable
    earlier = submit_from_a_shell(project, FLAVOUR="lime")
    project.model.on("^Write", tool("Write", file_path="new.txt", content="new\n"), "::say It is written.")
    project.model.on("^Review this change", r"::say Fine by me.\nVERDICT: APPROVE")
    page = browser.open(project, "fleets")
    page.get_by_role("link", name="New ticket").click()
    expect(page.get_by_label("Variables and login")).to_have_value(earlier)
    page.get_by_label("Prompt").fill("Write a file")
    page.get_by_label("Id", exact=True).fill("earlier")
    page.get_by_label("Check").fill('test "$FLAVOUR" = lime')
    page.get_by_label("review the work").check()
    page.get_by_label("Land on").fill("mian")
    expect(page.get_by_role("main")).to_contain_text("There is no such branch yet")
    page.get_by_label("Land on").fill("main")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.get_by_label("Land on").press("Enter")
    press(button(page, "Submit"))
    expect(page.get_by_role("alert")).to_contain_text("give it a new id")
    assert sum(url.endswith("/app/submit") for url in requested) == 1

    page.reload()
    expect(page.get_by_label("Prompt")).to_have_value("Write a file")
    page.get_by_label("Id", exact=True).fill("from the form")
    page.keyboard.press("Control+Enter")
    expect(region(page, "Ticket").locator("header .badge").first).to_have_text("landed")
    expect(region(page, "Review")).to_contain_text("Fine by me.")
    assert project.git("show", "main:new.txt") == "new"
    page.get_by_role("link", name="New ticket").click()
    expect(page.get_by_label("Prompt")).to_have_value("")


def test_a_ticket_gets_the_nodes_variables_unless_it_names_a_batch_of_its_own_project(pomelo_projects):
    project, other = pomelo_projects(), pomelo_projects()
    submit_from_a_shell(project, FLAVOUR="lime")
    foreign = submit_from_a_shell(other, FLAVOUR="lemon")
    ticket = {"id": "plain", "prompt": "::say ok", "allow_empty": True, "check": 'test -z "$FLAVOUR"'}
    body = {"project": project_id(project), "tickets": [ticket]}
    with pytest.raises(Invalid, match="another project"):
        project.client.post("/v1/app/submit", body | {"variables_of": foreign})
    batch = project.client.post("/v1/app/submit", body)["batch"]
    assert project.client.fleet.wait(batch, timeout=90).ok
    with pytest.raises(Invalid, match="does not hold the variables"):
        project.client.post("/v1/app/submit", body | {"variables_of": batch})
