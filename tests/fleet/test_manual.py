import pytest

from pomelo.testing.script import tool
from tests.fleet.helpers import files, write
from tests.release.test_manual import follow

MAKEFILE = "test:\n\ttest -f limit.py\n"
EXPORT = "Summary,Issue key,Description\nFix the login,PROJ-1,It fails.\n"


def test_the_page_on_fleets_can_be_followed(pomelo_projects):
    project = pomelo_projects({"Makefile": MAKEFILE, "jira.csv": EXPORT}, trusted=False)
    project.model.on("^Allow five", tool("Write", file_path="limit.py", content="LIMIT = 5\n"))
    project.model.on("^Describe", tool("Write", file_path="docs/security.md", content="Five a minute.\n"))
    project.model.on("^Fix the login", tool("Write", file_path="login.py", content="FIXED = True\n"))
    project.model.on("^Review this change", "::say VERDICT: APPROVE")
    assert follow("docs/fleets.md", project)
    assert files(project, "pom/docs") >= {"limit.py", "docs/security.md"}
    assert project.client.fleet.wait("PROJ-1", timeout=60).ok


def test_the_page_on_landing_can_be_followed(pomelo_projects):
    project = pomelo_projects({"Makefile": "test:\n\ttrue\n", "CHANGELOG.md": ""})
    for pattern, lines in {
        "^Allow five": "limit\n",
        "^End a session": "timeout\n",
        "^Your work cannot land": "limit\ntimeout\n",
    }.items():
        project.model.on(pattern, tool("Read", file_path="CHANGELOG.md"), write("CHANGELOG.md", lines))
    project.model.on("Make the limit a setting", write("settings.py"))
    assert follow("docs/landing.md", project)
    assert project.git("show", "main:CHANGELOG.md") == "limit\ntimeout" and "settings.py" in files(project, "main")


@pytest.mark.agent("fake")
def test_the_page_on_reports_can_be_followed(pomelo_projects):
    project = pomelo_projects({"Makefile": MAKEFILE})
    project.model.on("^Allow five", write("limit.py"))
    project.model.on("^End a session", write("session.py"))
    assert follow("docs/reports.md", project)
    assert "its check exited with 2" in (project.path / "night.html").read_text()
