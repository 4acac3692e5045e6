"""The commands and tables of docs/app.md are true."""

import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from tests.app.helpers import address, fetch
from tests.release.test_manual import ROOT, follow

PAGE = (ROOT / "docs/app.md").read_text()


def test_the_page_can_be_followed(browser, project):
    project.client.start("feat-login", fresh=True, role="reviewer")
    assert project.pom("scenario", "init").returncode == 0
    assert follow("docs/app.md", project) == PAGE.count("```sh")
    page = browser.blank(offline=True)
    page.goto((project.path / "report.html").as_uri())
    expect(page.get_by_text("No drop beyond noise.")).to_be_visible()


@pytest.mark.agent("fake")
def test_the_table_of_metrics_names_each_one_with_its_label(project):
    project.client.post("/v1/status", {})
    text = fetch(address(project.sandbox, "api") + "/metrics", project.sandbox.home.token)[1]
    labels = dict(re.findall(r'^(\w+)\{(\w+)="', text, re.M))
    exposed = {name: labels.get(name, "") for name in re.findall(r"^# TYPE (\w+)", text, re.M)}
    rows = re.findall(r"^\| (`pomelo_.*?) \| (?:`(\w+)` )?\|", PAGE, re.M)
    assert {name: label for names, label in rows for name in re.findall(r"\w+", names)} == exposed


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
@pytest.mark.agent("fake")
def test_prometheus_accepts_the_scrape_job_and_the_metrics(project, tmp_path):
    project.client.post("/v1/status", {})
    home = project.sandbox.home
    job = re.search(r"```yaml\n(.*?)```", PAGE, re.S)[1]
    (tmp_path / "job.yml").write_text(job.replace("/etc/prometheus/pomelo-token", str(home.path / "token")))
    shutil.copy(ROOT / "deploy/alerts.yml", tmp_path)
    subprocess.run(["promtool", "check", "config", tmp_path / "job.yml"], check=True)
    metrics = fetch(address(project.sandbox, "api") + "/metrics", home.token)[1]
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
