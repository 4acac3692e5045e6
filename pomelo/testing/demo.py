"""`pom demo`: a coder and a reviewer at work, then a small fleet that lands on main. All is real but the model."""

import shlex
import sys

from pomelo.cli import output
from pomelo.core.errors import PomeloError
from pomelo.testing import demo_fleet
from pomelo.testing.sandbox import Project, Sandbox
from pomelo.testing.script import tool

INTRODUCTION = """\
This demo runs the real Claude Code through Redis and Celery, in a scratch repository and HOME.
The model is a script on this machine: no login is used and no tokens are spent."""
REAL_USE = """\
To use it for real, log in with `claude auth login`, then in any git repository:

  pom agent start feat-login --trust
  pom agent ask feat-login/claude "Add a login form"
  pom agent start feat-login --fresh --role reviewer --tools Read,Grep,Glob
  pom agent ask feat-login/reviewer "Review the diff on this branch" --json
  pom app

From this checkout, `pom` is scripts/pom."""
DRAFT = "def check(given, stored):\n    return given == stored\n"
FIXED = "import hmac\n\n\ndef check(given, stored):\n    return hmac.compare_digest(given, stored)\n"
OBJECTION = "login.py:2 compares secrets with ==, which leaks timing. Use hmac.compare_digest."


def show(project: Project, *words: str, expected: int = 0) -> None:
    output.say()
    output.say((f"$ pom {shlex.join(words)}", "bold cyan"))
    done = project.pom(*words)
    output.say(done.stdout.rstrip())
    if done.returncode != expected:
        raise PomeloError(done.stderr.strip() or f"that exited with {done.returncode}")


def sessions(project: Project) -> None:
    model = project.model
    model.on("^Add", tool("Write", file_path="login.py", content=DRAFT), "::say I added check() to login.py.")
    model.on("^Review", tool("Read", file_path="login.py"), f"::say {OBJECTION}")
    commit = tool("Bash", command="git add login.py && git commit -m 'Check passwords'")
    model.on("^Fix", tool("Write", file_path="login.py", content=FIXED), commit, "::say Fixed and committed.")

    show(project, "agent", "start", "feat-login", "--permission-mode", "acceptEdits", "--trust")
    show(project, "agent", "ask", "feat-login/claude", "Add a password check")
    show(
        project, "agent", "start", "feat-login", "--fresh", "--role", "reviewer", "--tools", "Read,Grep,Glob", "--trust"
    )
    show(project, "agent", "ask", "feat-login/reviewer", "Review the diff on this branch")
    objection = project.client.read("feat-login/reviewer").turns[0].text
    show(project, "agent", "ask", "feat-login/claude", f"Fix this and commit: {objection}", expected=3)
    show(project, "agent", "approve", "feat-login/claude")
    show(project, "agent", "wait", "feat-login/claude")
    show(project, "agent", "ls", "feat-login")
    output.say("\nOn the branch: ", project.git("log", "--format=%s", "-1", "feat-login"))


def main() -> None:
    output.say(INTRODUCTION)
    with Sandbox() as sandbox:
        sessions(sandbox.project(trusted=False))
        demo_fleet.run(sandbox.project({"CHANGELOG.md": demo_fleet.HEADING}))
    output.say("\n", REAL_USE)


if __name__ == "__main__":
    try:
        main()
    except PomeloError as error:
        sys.exit(f"the demo failed: {error}")
    except (KeyboardInterrupt, BrokenPipeError):
        sys.exit(130)
