"""What Flower shows, hides and cancels, and what /metrics and the logs say."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect

from pomelo.core.errors import Cancelled, Invalid, Refused
from pomelo.testing.sandbox import eventually
from tests.app.helpers import button, flower, flower_task, project_id, scrape
from tests.support import bash, gate, mcp, prompts, reach

ALERTS = Path(__file__).parents[2] / "deploy" / "alerts.yml"


def celery(project, statement):
    """As a user's own program would."""
    code = f"from pomelo.store.queue.celery_app import app; {statement}"
    subprocess.run([sys.executable, "-c", code], env=project.sandbox.env, cwd=project.path, check=True)


@pytest.mark.agent("fake")
def test_flower_names_handles_and_turns_and_shows_no_content(project):
    sandbox, client, secret = project.sandbox, project.client, "zebra-crossing"
    handle = client.start("story", fresh=True, role="reviewer").session.handle
    client.ask(handle, f"::say {secret}")
    assert flower_task(sandbox, "pomelo.send", handle, "SUCCESS")["result"] == f"handle={handle} turn=1"

    celery(project, f"app.send_task('pomelo.send', ['story/nobody', '{secret}'], dict(project='p', key='{secret}'))")
    assert flower_task(sandbox, "pomelo.send", "(hidden)", "FAILURE")["exception"] == "NotFound not_found"
    options = [{"label": "a", "description": "a"}, {"label": "b", "description": "b"}]
    question = {"question": secret, "header": "h", "options": options, "multiSelect": False}
    client.ask(handle, f"::tool AskUserQuestion {json.dumps({'questions': [question]})}")
    with pytest.raises(Invalid, match=secret):
        client.approve(handle)
    failed = flower_task(sandbox, "pomelo.answer", handle, "FAILURE")
    waited = flower_task(sandbox, "pomelo.wait", f"{handle} turn 2", "SUCCESS")

    paths = ["/api/tasks", "/api/workers?refresh=1", f"/task/{failed['uuid']}", f"/task/{waited['uuid']}"]
    for path in paths:
        status, text = flower(sandbox, path)
        assert status == 200 and secret not in text and sandbox.home.token not in text, path
    assert flower(sandbox, f"/api/task/result/{waited['uuid']}")[0] == 403
    assert f"pomelo.wait {handle} turn 2 [{waited['uuid']}]" in project.pom("logs", "worker", "-n", "200").stdout


@pytest.mark.agent("fake")
def test_revoking_a_parked_task_cancels_it_and_the_links_lead_both_ways(browser, project):
    sandbox, client = project.sandbox, project.client
    handle = client.start("revoked", allowed_tools=["Bash"]).session.handle
    held = gate(project.path / "open")
    client.send(handle, held)
    reach(project, handle, "tool_use")
    with ThreadPoolExecutor() as pool:
        try:
            waiting = pool.submit(client.wait, handle, turn=1)
            queued = pool.submit(client.send, handle, "never typed", queue=True)
            flower_task(sandbox, "pomelo.wait", f"{handle} turn 1", "STARTED")
            parked = flower_task(sandbox, "pomelo.send", handle, "STARTED")

            page = browser.session(project, handle)
            with page.context.expect_page() as opened:
                page.get_by_role("link", name="Tasks in Flower").click()
            tab = opened.value
            expect(tab.locator("#tasks-table tbody tr")).to_have_count(4)
            tab.get_by_role("link", name="pomelo.wait").click()
            button(tab, "Terminate").click()
            assert isinstance(waiting.exception(90), Cancelled)
            tab.get_by_role("link", name="Open in Pomelo").click()
            expect(tab).to_have_url(re.compile(f"#/session\\?project={project_id(project)}&handle=revoked%2Fclaude"))

            celery(project, f"app.control.revoke('{parked['uuid']}')")
            assert isinstance(queued.exception(90), Cancelled)
        finally:
            (project.path / "open").touch()  # at once: the caller was told that it is cancelled
    flower_task(sandbox, "pomelo.wait", f"{handle} turn 1", "REVOKED")
    flower_task(sandbox, "pomelo.send", handle, "REVOKED")
    assert client.send(handle, "the next", queue=True).turn == 2
    client.wait(handle, turn=2)
    assert prompts(project) == [held, "the next"]


def test_metrics_count_sessions_turns_tokens_hooks_and_refusals(project):
    handle = project.client.start("counted").session.handle
    before = scrape(project.sandbox)
    turn = project.client.ask(handle, mcp("agent_send", role="claude", text="me")).result
    project.client.ask(handle, bash("touch file"))
    with pytest.raises(Refused):
        project.client.send(handle, "while it is busy")

    def gained(*sample):
        return scrape(project.sandbox)[sample] - before[sample]

    assert gained("pomelo_sessions", "idle") == -1
    assert gained("pomelo_sessions", "awaiting_input") == gained("pomelo_approvals_waiting") == 1
    assert gained("pomelo_turns_total", "end_turn") == gained("pomelo_turn_seconds_bucket", "+Inf") == 1
    assert gained("pomelo_turn_seconds_sum") > 0
    assert gained("pomelo_tokens_total", "output") == turn.usage.output_tokens > 0
    assert gained("pomelo_refusals_total", "busy") == gained("pomelo_refusals_total", "self") == 1
    eventually(lambda: gained("pomelo_hook_seconds_count") >= 4)
    assert before["pomelo_node_up", project.sandbox.home.node] == 1
    assert ("pomelo_queue_depth", "pomelo") in before


@pytest.mark.agent("fake")
def test_every_example_alert_uses_series_that_exist(project):
    project.client.post("/v1/status", {})
    series = scrape(project.sandbox)
    rules = [rule["expr"] for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
    used = re.findall(r'(pomelo_\w+)(?:\{\w+="(\w+)"\})?', " ".join(rules))
    assert len(used) >= len(rules)
    for name, value in used:
        assert (name, value) in series if value else any(sample[0] == name for sample in series), name
