import subprocess
import sys
from pathlib import Path

import pytest

from pomelo.testing.sandbox import Sandbox, eventually
from pomelo.testing.script import tool
from tests.support import bash, prompts

ROOT = Path(__file__).parents[2]
ORCHESTRATORS = [[sys.executable, "orchestrate.py"], ["bash", "orchestrate.sh"]]


@pytest.mark.parametrize(("program", "script"), ORCHESTRATORS, ids=["python", "shell"])
def test_an_orchestrator_takes_work_through_approval_review_and_fix(pomelo_projects, program, script):
    policy = (ROOT / "examples/policy/agent-policy.py").read_text()
    project = pomelo_projects({"pom.yml": "agents: {policy: ./policy.py}", "policy.py": policy})
    model, generate = project.model, bash("echo draft > app.txt")
    model.on("^Build it|^That was approved", generate)
    model.on("^Review", "::say It says draft.")
    model.on(
        "^A reviewer found",
        "::sleep 0.3",
        tool("Read", file_path="app.txt"),
        tool("Write", file_path="app.txt", content="final"),
    )
    model.on("^Commit", bash("git add app.txt"), bash("git commit -m Build"))
    command = [program, ROOT / "examples/orchestrator" / script, "feat/app", "Build it"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=project.path, env=project.sandbox.env, **pipes) as running:
        running.stdin.write("y\n")
        running.stdin.flush()
        eventually(lambda: running.poll() is not None or any(p.startswith("A reviewer") for p in prompts(project)), 60)
        model.on("^Review", "::say APPROVED")
        said = running.communicate(timeout=60)[0]
    assert running.returncode == 0 and "feat/app is approved" in said, said
    assert project.git("show", "feat/app:app.txt") == "final"
    assert not any(session.alive for session in project.client.ls("feat/app").sessions)


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", ROOT], check=True)
    # A virtual environment of the wheel alone, which borrows only this one's dependencies.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "both.pth").write_text(f"{tmp_path / 'site'}\n{Path(pytest.__file__).parents[1]}\n")
    python = tmp_path / "venv/bin/python"
    with Sandbox() as sandbox:
        options = {"cwd": tmp_path, "env": sandbox.env, "capture_output": True, "text": True}
        where = subprocess.run([python, "-c", "import pomelo; print(pomelo.__file__)"], **options).stdout
        done = subprocess.run([python, "-m", "pomelo", "demo"], **options)
    assert where.startswith(str(tmp_path / "site"))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "no tokens are spent" in done.stdout and "On the branch: Check passwords" in done.stdout
    shipped = {path.relative_to(tmp_path / "site") for path in (tmp_path / "site/pomelo").rglob("*.*")}
    assert {Path("pomelo/store/commit.lua"), Path("pomelo/api/web/main.js")} <= shipped
