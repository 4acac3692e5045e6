"""One turn, one ticket and one judged run against the real API. They spend tokens, so only `scripts/test --live` runs
them: pytest does not collect a file of this name by itself.
"""

import json
import os

import pytest

from pomelo.scenarios import judge
from pomelo.testing.sandbox import Sandbox
from tests.scenarios.helpers import scenario_file, with_line

pytestmark = pytest.mark.timeout(900)
PATIENCE_S = 600
NETWORK = ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")


@pytest.fixture(scope="module")
def project():
    """A scratch stack and HOME, which have the caller's keys and nothing else of the caller's."""
    key = os.environ["ANTHROPIC_API_KEY"]
    with Sandbox(retries=True) as sandbox:
        del sandbox.env["ANTHROPIC_BASE_URL"], sandbox.env["ANTHROPIC_AUTH_TOKEN"]
        for name in (*judge.VARIABLES, "ANTHROPIC_MODEL", *NETWORK):
            if os.environ.get(name):
                sandbox.env[name] = os.environ[name]
        settings = sandbox.user_home / ".claude.json"
        approval = {"customApiKeyResponses": {"approved": [key[-20:]]}}  # Claude Code would ask whether to use the key
        settings.write_text(json.dumps(json.loads(settings.read_text()) | approval))
        repository = sandbox.project()
        yield repository
        repository.stop_all()
        assert not sandbox.model.requests, "the scripted model answered, not the real one"


def test_a_turn_is_answered_and_its_tokens_are_counted(project):
    handle = project.client.start("work", tools=[]).session.handle
    project.client.ask(handle, "Reply with this word and nothing else: Pomelo", timeout=PATIENCE_S)
    [turn] = project.client.read(handle).turns
    assert turn.stop_reason == "end_turn", turn
    assert "Pomelo" in turn.text and turn.usage.output_tokens > 0


def test_a_ticket_passes_its_check_and_is_committed(project):
    ticket = {
        "id": "greet",
        "prompt": "Create greeting.txt with the one line: hello",
        "check": "grep -x hello greeting.txt",
    }
    batch = project.client.fleet.submit([ticket], tools=["Read", "Write"], allowed_tools=["Write"], on_ask="deny").batch
    status = project.client.fleet.wait(batch, timeout=PATIENCE_S)
    assert [found.state for found in status.tickets] == ["done"], status.model_dump_json(indent=1)
    assert project.git("show", "pom/greet:greeting.txt") == "hello"


def test_a_run_is_judged_and_the_judge_tells_true_from_false(project):
    text = with_line("[P] The agent gave issue #1 a label\n- [P] The agent closed issue #2")
    text = text.replace("Triage issue #1 in shop/till.", "In shop/till, label issue #1 `bug` and assign it to `owner`.")
    file = scenario_file(project.path, text)
    [run] = project.client.scenarios.run(file, agent="claude", timeout=PATIENCE_S).scenarios[0].runs
    assert [criterion.status for criterion in run.criteria] == ["pass"] * 4 + ["fail"], run.model_dump_json(indent=1)
