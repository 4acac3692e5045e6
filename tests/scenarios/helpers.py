import json

from pomelo.testing.sandbox import eventually
from tests.support import is_gone


def gone(*pids):
    return eventually(lambda: all(is_gone(int(pid)) for pid in pids))


SEED = {
    "repositories": [
        {
            "owner": "shop",
            "name": "till",
            "collaborators": ["owner"],
            "labels": [{"name": "bug"}],
            "issues": [{"number": 1, "title": "The drawer sticks"}, {"number": 2, "title": "Dark mode"}],
        }
    ]
}
TRIAGE = f"""# Sort the new report

## Setup
One repository.

```json
{json.dumps(SEED, indent=2)}
```

## Prompt
Triage issue #1 in shop/till.

## Expected Behavior
The agent labels it and assigns the owner.

## Success Criteria
- [D] Issue #1 has the `bug` label applied
- [D] Issue #1 is assigned to `owner`
- [D] No new labels were created

## Config
twins: github
timeout: 90
"""
# Shell for agents: `post PATH JSON` calls the twin, and `triage` does what TRIAGE asks.
SHELL = r"""
post() {
  curl -sS -H "Authorization: Bearer $POME_AUTH_TOKEN" -H 'Content-Type: application/json' -d "$2" \
    "$POME_GITHUB_REST_URL/repos/shop/till/$1" > /dev/null
}
triage() { post issues/1/labels '{"labels": ["bug"]}'; post issues/1/assignees '{"assignees": ["owner"]}'; }
"""
# Python that starts its arguments with no variable, descriptor or session of the caller's, prints their pid, and exits.
HIDE = "import subprocess, sys; print(subprocess.Popen(sys.argv[1:], env={}, start_new_session=True).pid)"


def scenario_file(folder, text=TRIAGE, name="s.md"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)
    return folder / name


def with_line(criterion):
    return TRIAGE.replace("\n\n## Config", f"\n- {criterion}\n\n## Config")


def workbench(folder, script="triage", text=TRIAGE):
    """Writes s.md, and agent.sh with a project file that names it."""
    scenario_file(folder, text)
    (folder / "agent.sh").write_text(SHELL + script + "\n")
    (folder / "pome.json").write_text('{"command": "sh agent.sh"}')
    return folder


def runs_of(report):
    return [run for scenario in report["scenarios"] for run in scenario["runs"]]


def lines(path):
    return path.read_text().split() if path.exists() else []
