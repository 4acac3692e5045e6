import subprocess
import sys
from pathlib import Path

import pytest

from pomelo.testing.script import tool
from tests.support import bash, prompts

ROOT = Path(__file__).parents[2]
ORCHESTRATORS = [[sys.executable, "orchestrate.py"], ["bash", "orchestrate.sh"]]


@pytest.mark.parametrize(("program", "script"), ORCHESTRATORS, ids=["python", "shell"])
def test_an_orchestrator_takes_work_through_approval_review_and_fix(pomelo_projects, monkeypatch, program, script):
    policy = (ROOT / "examples/policy/agent-policy.py").read_text()
    project = pomelo_projects({"pom.yml": "agents: {policy: ./policy.py}", "policy.py": policy})
    model, generate = project.model, bash("echo draft > app.txt")
    model.on("^Build it|^That was approved", generate)
    model.on("^Review", "::say It says draft.")
    model.on(
        "^A reviewer found", tool("Read", file_path="app.txt"), tool("Write", file_path="app.txt", content="final")
    )
    model.on("^Commit", bash("git add app.txt"), bash("git commit -m Build"))
    answer = model.answer

    def approve_once_it_is_fixed(body, request):
        if any(prompt.startswith("A reviewer") for prompt in prompts(project)):
            model.on("^Review", "::say APPROVED")
        return answer(body, request)

    monkeypatch.setattr(model, "answer", approve_once_it_is_fixed)
    command = [program, ROOT / "examples/orchestrator" / script, "feat/app", "Build it"]
    done = subprocess.run(
        command, cwd=project.path, env=project.sandbox.env, input="y\n", capture_output=True, text=True
    )
    assert done.returncode == 0 and "feat/app is approved" in done.stdout, done.stdout + done.stderr
    assert project.git("show", "feat/app:app.txt") == "final"
    assert not any(session.alive for session in project.client.ls("feat/app").sessions)
