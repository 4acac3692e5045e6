"""The page of `pom fleet report --html`, in a browser."""

from playwright.sync_api import expect

from tests.fleet.helpers import run, ticket, write
from tests.support import failure, reply

MARKUP = '</pre></title><img src=x onerror="document.title=1"><script>document.title=1</script> &amp; "ü"'


def test_the_page_is_one_file_in_which_what_agents_and_checks_say_stays_text(fake_sandbox, browser, tmp_path):
    with fake_sandbox.projects() as make:
        project = make({"said": f"{MARKUP}\n"})
        listed = [ticket("good", write("a.txt"), f"::say {MARKUP}"), ticket("red", check="cat said; false")]
        batch = run(project, *listed, attempts=1).batch
        path = tmp_path / "new" / "night.html"
        assert reply(project.pom("fleet", "report", "--html", str(path), "--json"))["batch"] == batch
        refusal = failure(project.pom("fleet", "report", "--html", str(tmp_path), "--json"), 1)
        assert refusal["message"] == f"cannot write {tmp_path}: Is a directory"

    page = browser.blank()
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(path.as_uri())
    failed = page.locator("section", has=page.get_by_role("heading", name="Failed"))
    expect(failed.locator("pre")).to_have_text(MARKUP)
    expect(failed.get_by_text(f"pom fleet retry {batch} red", exact=True)).to_be_visible()
    done = page.locator("section", has=page.get_by_role("heading", name="Done, not landed"))
    expect(done.get_by_text(MARKUP, exact=True)).to_be_visible()
    assert batch in page.title() and page.locator("img, script").count() == 0 and requested == [path.as_uri()]
