"""What the tests of Claude's own settings and behaviour share."""

import json
import subprocess


def give_home(project, home, claude_files=None, env=None):
    """Has the project's client start sessions with a HOME of their own, whose `.claude` holds these files."""
    known = (project.sandbox.user_home / ".claude.json").read_text()
    own = {"../.claude.json": known, "../.gitconfig": (project.sandbox.user_home / ".gitconfig").read_text()}
    for name, content in {**own, "settings.json": {}, **(claude_files or {})}.items():
        path = (home / ".claude" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    project.client.env = {**project.sandbox.env, "HOME": str(home), **(env or {})}


def plain_claude(project, prompt, *options, env=None):
    """Runs Claude Code by itself in the project's folder, and returns its last request to the model."""
    full_env = {**project.sandbox.env, **(env or {})}
    command = [full_env["POM_CLAUDE"], "--print", prompt, "--permission-mode", "acceptEdits", *options]
    subprocess.run(command, cwd=project.path, env=full_env, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return project.model.bodies[-1]
